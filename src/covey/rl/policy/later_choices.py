"""Q values for an action of several choices, without a value for each of their combinations.

The choices are made in order. Each later one takes from the Q value what its option loses against the best that is
still allowed, given the earlier ones. Any Q function has that form, and its best action is the best option of each
choice in turn.
"""

from collections.abc import Sequence

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.nn import initializers
from covey.rl.policy.towers import Scheme

WIDTH = 64  # of the layer in which the features meet the earlier choices


class LaterChoices(nn.Module):
    def __init__(self, features: int, choices: Sequence[int], scheme: Scheme) -> None:
        self._choices = choices
        self.context = nn.Dense(features, WIDTH, scheme.hidden())
        self.chosen = [xp.Variable((WIDTH, options), initializers.uniform(1.0)) for options in choices[:-1]]
        self.head = [nn.Dense(WIDTH, options, scheme.head()) for options in choices[1:]]

    def __call__(self, features: Array, first_q: Array, masks: Array, actions: Array | None) -> Array:
        """A Q value for each option of each choice, if the earlier choices are as in `actions`, or else the best.

        `first_q` are those of the first choice.
        """
        allowed = xp.split(masks, self._choices) if masks.shape[1] else [masks] * len(self._choices)
        context, q_values = self.context(features), [first_q]
        for number, (chosen, head) in enumerate(zip(self.chosen, self.head, strict=True)):
            if actions is None:
                option = xp.argmax(nn.masked(q_values[-1], allowed[number]), 1, keepdims=True)
            else:
                option = actions[:, number : number + 1]
            context = context + xp.linear(xp.one_hot(option[:, 0], self._choices[number]), chosen)
            advantages = head(xp.relu(context))
            best = xp.max(nn.masked(advantages, allowed[number + 1]), 1, keepdims=True)
            # An episode's last observation may allow nothing.
            best = xp.where(best < nn.FORBIDDEN, 0, best)
            q_values.append(nn.pick(q_values[-1], option)[:, None] + (advantages - best))
        return xp.concat(q_values, 1)
