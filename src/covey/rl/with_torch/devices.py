"""Where torch computes, and with how much."""

import contextlib
import os
from collections.abc import Iterator

import torch

from covey.common.errors import ResourceError
from covey.common.notices import notify
from covey.common.thread_limits import NO_LIMIT, torch_limit

GPU = "cuda"
LEAST_SHARE = 0.01  # a smaller one, such as RLlib's customary 0.0001, only asks to see the device
# Multiply-adds of a forward pass. With less for each, threads spend more time waiting for each other than they save.
WORK_FOR_A_THREAD = 20_000_000
_NO_GPU_MESSAGES = "not compiled with cuda", "no cuda gpus", "no nvidia driver"


class Device:
    """The process's first GPU if `gpus` is above 0, and else the CPU.

    `threads` is the most that it may use, and `rows` is the usual size of a batch. How many threads it does use follows
    from the size of the work and never from timing, because torch's sums depend on their number.
    """

    def __init__(self, gpus: float = 0, threads: int = NO_LIMIT, rows: int = 1) -> None:
        self._threads, self._rows, self._share = threads, rows, min(gpus, 1)
        self.work_per_row = 0  # of the model that was made for it
        self.name = "cpu"
        if gpus and torch.cuda.is_available():
            self.use_gpu()
        elif gpus:
            why = "finds no GPU; check nvidia-smi" if torch.backends.cuda.is_built() else "is a build without CUDA"
            notify(f"A GPU was asked for, but torch {torch.__version__} {why}. It runs on the CPU instead.")

    def use_gpu(self) -> None:
        """With the algorithms that give the same bits each time, which an exact resume needs."""
        self.name = GPU
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS reads it at its first product
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
        if not torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(True, warn_only=True)  # a user's layer may have no such algorithm

    def limit_memory(self) -> None:
        """So that the trial that takes more than its share of a GPU is the one that fails."""
        if self.name == "cuda":
            torch.cuda.set_per_process_memory_fraction(float(self._share) if self._share >= LEAST_SHARE else 1.0)

    def _threads_for(self, rows: int) -> int:
        worthwhile = rows * self.work_per_row // WORK_FOR_A_THREAD
        if worthwhile <= 1:
            return 1
        return max(1, min(worthwhile, self._threads, torch_limit()))

    @contextlib.contextmanager
    def in_use(self, rows: int | None = None) -> Iterator[None]:
        """For all of torch's work, on a batch of so many rows. The caller's count of threads is put back after it."""
        before, threads = torch.get_num_threads(), self._threads_for(rows or self._rows)
        try:
            if threads != before:
                torch.set_num_threads(threads)
            yield
        except (RuntimeError, MemoryError, AssertionError) as error:
            words = str(error).lower()
            if isinstance(error, MemoryError) or "out of memory" in words or "t allocate memory" in words:
                raise ResourceError(self._advice(error)) from None
            if any(message in words for message in _NO_GPU_MESSAGES):
                raise ResourceError(
                    "The model asks for a GPU itself, and this process has none. Set num_gpus, and "
                    "num_gpus_per_worker too if there are workers. Or leave the device out of the model: covey moves "
                    f"it and its inputs. torch said: {error}"
                ) from error
            raise
        finally:
            if threads != before:
                torch.set_num_threads(before)

    def _advice(self, error: BaseException) -> str:
        is_gpu = self.name == "cuda" or isinstance(error, torch.OutOfMemoryError)
        more = f"raise num_gpus from {self._share:g}" if is_gpu and 0 < self._share < 1 else "run fewer trials at once"
        return (
            f"The network ran out of {'GPU memory' if is_gpu else 'memory'}. Lower sgd_minibatch_size or "
            "train_batch_size (a whole "
            f"batch is held at once), use a smaller network or smaller images, or {more}. torch said: {error}"
        )

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """For initial weights and dropout. The caller's own random numbers are left as they were."""
        is_gpu = self.name == "cuda"
        with torch.random.fork_rng(devices=[0] if is_gpu else []):
            torch.default_generator.manual_seed(seed)
            if is_gpu:
                torch.cuda.manual_seed(seed)
            yield
