"""The custom model that a stored experiment names. It must never change."""

from torch import nn


class Net(nn.Module):
    def __init__(self, observation_space, num_outputs, width):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(observation_space.shape[0], width), nn.Tanh())
        self.policy, self.value = nn.Linear(width, num_outputs), nn.Linear(width, 1)

    def forward(self, observation):
        features = self.body(observation)
        return self.policy(features), self.value(features)


class Scores(nn.Module):
    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(observation_space.shape[0], 4), nn.Tanh(), nn.Linear(4, num_outputs))

    def forward(self, observation):
        return self.layers(observation)
