"""A worker whose envs wait side by side."""

from covey.envs.batch.protocol import EnvBatch
from covey.envs.batch.threaded_batch import ThreadedBatch
from covey.envs.step_threads import StepThreads
from covey.rl.sampling.single_agent_worker import SingleAgentWorker


class ThreadedWorker(SingleAgentWorker):
    _threads: StepThreads | None = None

    def _new_batch(self) -> EnvBatch:
        self._threads = StepThreads(self._slots)
        return ThreadedBatch(self._adapted, self._owner, self._threads)

    def close(self) -> None:
        if self._threads:
            self._threads.close()
        super().close()
