"""A batch of compiled envs, as the tables that the compiled sampling loop works from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import EnvError
from covey.common.global_random import GlobalRandom
from covey.envs.actions import Decode
from covey.envs.batch import episode_restore
from covey.envs.batch.episodes import REDUCTIONS, EpisodeObserver, InfoMetrics
from covey.envs.batch.gymnasium_batch import GymnasiumBatch
from covey.envs.batch.protocol import Ending, EpisodeSummary
from covey.envs.batch.slot import EnvSlot
from covey.envs.compiled.env import Core
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.random_play import as_reward
from covey.store.state import State

RESET, STEP, ACTION, OBSERVATION, OUTCOME, STATE, LIMIT = range(7)  # of a slot: addresses, and its time limit
LENGTH, RETURN, BEGUN, INFO = range(4)  # of a slot's tallies. From INFO on, one for each info metric
IS_FLOAT, REDUCTION = 1, 2  # of an info metric, after its word in the state


class CompiledBatch(GymnasiumBatch):
    """The loop counts in `tallies`. Slots are told only when Python has to deal with one."""

    def connect(self, encoder: ObservationEncoder, decode: Decode, observers: Sequence[EpisodeObserver]) -> None:
        super().connect(encoder, decode, ())
        self.core: Core = self._envs[0].env._core
        if len({(type(env.env), getattr(env.env, "_core", self.core).state.dtype) for env in self._envs}) > 1:
            raise EnvError(f"The {self.name} envs of one worker must be of one class, with the same fields of state.")
        metrics = [observer for observer in observers if isinstance(observer, InfoMetrics)]
        measures = {}
        for own in metrics:
            own.point_out_lacking(self.core.info, self.core.info)
            measures.update(own.wanted.among(self.core.info))
        self._reductions = {name: measure.reduction for name, measure in measures.items()}
        self._has_extras = bool(metrics)
        fields: Any = self.core.state.dtype.fields
        table = []
        for measure in measures.values():
            dtype, offset = fields[measure.key]
            table.append((offset // 8, dtype.kind == "f", list(REDUCTIONS).index(measure.reduction)))
        self.info_table = np.array(table, np.int64).reshape(-1, 3)
        self.tallies = np.zeros((len(self._envs), INFO + len(table)))
        self.addresses = np.zeros((len(self._envs), LIMIT + 1), np.int64)
        self._calls: list[Any] = [None] * len(self._envs)
        self._episodes_at_fault = 0.0

    def refresh(self) -> None:
        """A restart or new parameters give an env new calls."""
        for slot in self._slots:
            core = slot.env.env._core
            if (calls := core.calls()) is not self._calls[slot.index]:
                arrays = core.action.array, core.observation.array, core.outcome, core.state
                places = *(call.address for call in calls), *(array.ctypes.data for array in arrays)
                self.addresses[slot.index], self._calls[slot.index] = (*places, slot.limit or -1), calls

    def _told(self, slot: int) -> EnvSlot:
        own, (length, total_reward, begun) = self._slots[slot], self.tallies[slot, :INFO].tolist()
        own.length, own.total_reward, own.episodes_begun = int(length), total_reward, int(begun)
        return own

    def _take_tallies(self, own: EnvSlot) -> None:
        self.tallies[own.index, :INFO] = own.length, own.total_reward, own.episodes_begun

    def reset(self, slot: int, seed: int) -> None:
        own = self._told(slot)
        super().reset(slot, seed)
        self._take_tallies(own)

    def recover(self, slot: int, error: BaseException) -> Sequence[Ending]:
        """Replace an env that has raised, or raise."""
        own = self._told(slot)
        if self.tallies[:, BEGUN].sum() > self._episodes_at_fault:
            self._owner.faults_in_a_row = 0
        self._restart(own, error)
        self._take_tallies(own)
        self.refresh()
        self._episodes_at_fault, endings, self._endings = self.tallies[:, BEGUN].sum(), self._endings, []
        return endings

    def bad_value(self, slot: int) -> Exception:
        own = self._told(slot)
        try:
            own.encoder.encode(own.env.env._core.observation.read())
            as_reward(own.env.env._core.outcome[0])
        except BadValueError as error:
            return self._owner.located(own, error)
        raise AssertionError("the loop has refused a value that Python takes")

    def summaries(self, finished: Doubles) -> list[EpisodeSummary]:
        slot = self._slots[0]
        if len(finished) and finished[:, LENGTH].max() == slot.limit:
            slot.point_out_cut()
        extras = self._extras if self._has_extras else lambda row: None
        return [EpisodeSummary(row[RETURN], int(row[LENGTH]), extras(row)) for row in finished.tolist()]

    def _extras(self, row: list[float]) -> dict[str, Any]:
        reduced = zip(self._reductions.items(), row[INFO:], strict=True)
        metrics = {name: value / row[LENGTH] if how == "mean" else value for (name, how), value in reduced}
        return {"custom_metrics": metrics, "hist_data": {}, "logged": {}}

    def progress(self, slot: int) -> tuple[int, float]:
        return int(self.tallies[slot, LENGTH]), float(self.tallies[slot, RETURN])

    def episodes_begun(self, slot: int) -> float:
        return float(self.tallies[slot, BEGUN])

    def inspect(self, slot: int) -> None:
        super().inspect(self._told(slot).index)

    def save(self, slot: int) -> State:
        """All of it is copied, so nothing has to be replayed."""
        info = dict(zip(self._reductions, self.tallies[slot, INFO:].tolist(), strict=True))
        copy = {"tallies": self.tallies[slot, :INFO].copy(), "info": info, "row": self.observations[slot].copy()}
        return super().save(self._told(slot).index) | {"copy": copy}

    def load(self, slot: int, saved: State, global_random: GlobalRandom, before_step: Callable[[], None]) -> str:
        own = self._slots[slot]
        if "copy" in saved:
            problem = episode_restore.restore_copy(own, saved["env"], global_random)
            self.tallies[slot, :INFO], self.observations[slot] = saved["copy"]["tallies"], saved["copy"]["row"]
            info = saved["copy"]["info"]
        else:
            problem, info = super().load(slot, saved, global_random, before_step), {}
            self._take_tallies(own)
        if not problem and self.tallies[slot, LENGTH] and self._reductions.keys() - info.keys():
            return "its info metrics were not counted"
        self.tallies[slot, INFO:] = [info.get(name, 0.0) for name in self._reductions]
        return problem
