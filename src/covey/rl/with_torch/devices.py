"""Where torch computes, and with how much."""

import contextlib
from collections.abc import Iterator

import torch

from covey.common.errors import ResourceError
from covey.common.notices import notify

LEAST_SHARE = 0.01  # a smaller one, such as RLlib's customary 0.0001, only asks to see the device


class Device:
    """The process's first GPU if `gpus` is above 0, and else the CPU. `threads=None` keeps torch's count."""

    def __init__(self, gpus: float = 0, threads: int | None = None) -> None:
        self._threads, self._share = threads, min(gpus, 1)
        self.name = "cuda" if gpus and torch.cuda.is_available() else "cpu"
        if gpus and self.name == "cpu":
            why = "finds no GPU; check nvidia-smi" if torch.backends.cuda.is_built() else "is a build without CUDA"
            notify(f"A GPU was asked for, but torch {torch.__version__} {why}. It runs on the CPU instead.")

    def limit_memory(self) -> None:
        """So that the trial that takes more than its share of a GPU is the one that fails."""
        if self.name == "cuda":
            torch.cuda.set_per_process_memory_fraction(float(self._share) if self._share >= LEAST_SHARE else 1.0)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        before = torch.get_num_threads()
        is_changed = self._threads not in (None, before)
        try:
            if is_changed:
                torch.set_num_threads(max(1, self._threads or 1))
            yield
        except (RuntimeError, MemoryError) as error:
            words = str(error).lower()
            if isinstance(error, RuntimeError) and "out of memory" not in words and "t allocate memory" not in words:
                raise
            raise ResourceError(self._advice(error)) from None
        finally:
            if is_changed:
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
        with torch.random.fork_rng(devices=[0] if self.name == "cuda" else []):
            torch.default_generator.manual_seed(seed)
            if self.name == "cuda":
                torch.cuda.manual_seed(seed)
            yield
