"""Taking a gradient step on one minibatch after another, in a compiled loop where the back end allows."""

import math
from typing import NamedTuple

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.gradient_step import Controls, GradientStep
from covey.rl.learner import Learner

STRETCH_WORK = 2e8  # weights times rows. Python gets its turn, for Ctrl-C and to choose the threads, after so much


class MinibatchStep(NamedTuple):
    """A step, with the arrays that it reads a minibatch from."""

    step: GradientStep
    controls: Controls
    observations: Floats
    facts: Floats  # the other columns of its rows
    shares: Floats  # of each row in a mean

    def take(self, learner: Learner, tables: tuple[Floats, Floats], minibatches: Ints, sums: Doubles) -> None:
        """One for each row of `minibatches`, which names rows of `tables`. Their statistics are added to `sums`."""
        from covey.rl.kernels import updates

        buffers, statistics = (self.observations, self.facts, self.shares), self.controls.statistics
        stretch = math.ceil(STRETCH_WORK / (learner.size * minibatches.shape[1]))
        done = 0
        while done < len(minibatches):
            if not learner.device:
                some = minibatches[done : done + stretch]
                address = self.step.call.address  # compiling it is no part of the time that chooses the threads
                with learner.threads.timed(some.size):
                    taken = updates.train(address, statistics, *buffers, *tables, some, sums)
                done += taken
                if taken == len(some):
                    continue
            updates.fill(*buffers, *tables, minibatches, done)
            self.step()  # on the CPU back end it fails again, and says why
            sums += statistics
            done += 1
