"""Modules as users would write them."""

import torch
from torch import nn


class Small(nn.Module):
    def __init__(self, observation_space, num_outputs, width=16, dropout=0.0, activation=nn.Tanh):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(observation_space.shape[0], width), activation(), nn.Dropout(dropout))
        self.policy, self.value = nn.Linear(width, num_outputs), nn.Linear(width, 1)

    def forward(self, observation):
        features = self.body(observation)
        return self.policy(features), self.value(features)


class Gated(nn.Module):
    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.gru, self.head = nn.GRU(observation_space.shape[0], 16, batch_first=True), nn.Linear(16, num_outputs + 1)

    def state_sizes(self):
        return [16]

    def forward(self, observation, state):
        features, last = self.gru(observation, state[0][None])
        out = self.head(features)
        return out[..., :-1], out[..., -1], [last[0]]


class Looking(nn.Module):
    """For SpotAndSwitch. Its batch norm has buffers, one of them a whole number."""

    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.eye = nn.Sequential(nn.Conv2d(3, 4, 6, 6), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())
        self.head = nn.Linear(64 + 2, num_outputs + 1)

    def forward(self, observation):
        self.last_seen = observation
        out = self.head(torch.cat([self.eye(observation["picture"].permute(0, 3, 1, 2)), observation["switch"]], 1))
        return out[:, :-1], out[:, -1]


class Forgetful(Small):
    def forward(self, observation):
        return super().forward(observation)[0]


class Greedy(Small):
    """Runs out of memory as soon as it learns."""

    def forward(self, observation):
        if self.training:
            torch.empty(2**60, dtype=torch.uint8, device=observation.device)
        return super().forward(observation)


class Branching(Small):
    def forward(self, observation):
        return super().forward(observation if observation.sum() > 0 else -observation)


class Normalising(nn.Module):
    """Returns its outputs alone."""

    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(observation_space.shape[0]), nn.Linear(2, 16), nn.Tanh())
        self.head = nn.Linear(16, num_outputs)

    def forward(self, observation):
        return self.head(self.layers(observation))


class Critic(nn.Module):
    def __init__(self, observation_space, action_space, width=32):
        super().__init__()
        inputs = observation_space.shape[0] + action_space.shape[0]
        self.layers = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, observation, action):
        return self.layers(torch.cat([observation, action], dim=1))


class Layered(Small):
    def __init__(self, observation_space, num_outputs, norm):
        super().__init__(observation_space, num_outputs)
        self.body = nn.Sequential(
            nn.Linear(observation_space.shape[0], 16, bias=False), getattr(nn, norm)(16), nn.Tanh()
        )
