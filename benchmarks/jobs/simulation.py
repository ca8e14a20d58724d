"""The real planner, loop, logs and journal, on made-up nodes whose trials answer at once."""

import collections
import resource
import time
from unittest.mock import patch

import work

from covey import tune
from covey.backends.protocol import Reply
from covey.experiment.progress import Progress
from covey.experiment.protocol import Step
from covey.placement.machine import Cluster, Machine

CPUS_PER_NODE = 4


class Host:
    def __init__(self, backend, config):
        self.backend, self.progress, self.config = backend, Progress(), config

    def call(self, method):
        result = self.progress.stamp({"score": self.config["x"]}, seconds=1.0)
        self.backend.replies.append(Reply(self, Step(result)))

    def release(self, reuse):
        self.backend.running -= 1
        self.backend.replies.append(Reply(self))


class Site:
    """Also its own back end."""

    def __init__(self, nodes):
        machines = (Machine(CPUS_PER_NODE, 16 * 2**30, node=f"{at:06x}", name=f"node{at}") for at in range(nodes))
        self.cluster, self.replies = Cluster("simulated", tuple(machines)), collections.deque()
        self.running = self.most_running = 0

    def capacity(self):
        return self.cluster

    def facts(self):
        return {"Cluster": [str(self.cluster)]}

    def new_backend(self):
        return self

    def host(self, factory, args, slot, output):
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        self.replies.append(Reply(host := Host(self, args[0])))
        output(None)
        return host

    def wait(self, seconds):
        return self.replies.popleft() if self.replies else None

    ask_for = wake = close = lambda self, *arguments: None


def _seconds(site, trials, results):
    started = time.perf_counter()
    with patch("covey.experiment.launch.current_site", return_value=site):
        stop, config = {"training_iteration": results}, {"x": tune.uniform(0, 1)}
        done = tune.run(lambda config: None, config=config, num_samples=trials, stop=stop).trials
    assert [trial.last_result["training_iteration"] for trial in done] == [results] * trials
    return time.perf_counter() - started


def simulate(nodes, trials):
    """Trials of 10 results against trials of 1 part the cost of a result from that of a trial."""
    site, trials = Site(int(nodes)), int(trials)
    long = _seconds(site, trials, 10)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    short = _seconds(site, trials, 1)
    result = (long - short) / (9 * trials)
    costs = {"result_us": 1e6 * result, "trial_us": 1e6 * (short / trials - result)}
    return {"seconds": long, "at_once": site.most_running, "megabytes": megabytes, **costs}


if __name__ == "__main__":
    work.serve(globals())
