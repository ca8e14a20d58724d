"""Observations as rows for random play, before any setting has said what a policy is to see of them."""

from typing import Any

import numpy as np

from covey.common.arrays import Array, Floats
from covey.envs.fields import field_text, numeric_part
from covey.envs.list_encoder import SequenceReader
from covey.envs.observations import LARGEST, ConstantTexts, ObservationEncoder
from covey.envs.spaces import SEQUENCE, TEXT, FieldPath, SpaceData, leaves


class NotedTexts(ConstantTexts):
    """A change is no fault yet, since the field may be dropped. `changes` describes the first of each field."""

    def __init__(self, paths: list[FieldPath]) -> None:
        super().__init__(paths)
        self.changes: dict[FieldPath, str] = {}

    def on_change(self, path: FieldPath, text: Any) -> None:
        self.changes.setdefault(path, self.describe_change(path, text))


class CheckingEncoder(ObservationEncoder):
    """It checks every row of a Sequence, however long, and writes their sum, so that two runs can be compared.

    `longest` has the most rows that each Sequence has had.
    """

    texts: NotedTexts

    def __init__(self, space: SpaceData, mask_key: str | None, choices: tuple[int, ...]) -> None:
        self._sums: dict[FieldPath, tuple[SequenceReader, slice]] = {}
        self.space, self.mask_key, self.choices = space, mask_key, choices
        self.longest: dict[FieldPath, int] = {}
        texts = NotedTexts([path for path, leaf in leaves(space) if leaf["kind"] == TEXT])
        super().__init__(numeric_part(space), mask_key, choices, texts=texts)

    def _lay_out(self, by_path: dict[FieldPath, SpaceData]) -> list[Array]:
        sequences = {path: leaf for path, leaf in by_path.items() if leaf["kind"] == SEQUENCE}
        bounds = super()._lay_out({path: leaf for path, leaf in by_path.items() if path not in sequences})
        for path, leaf in sequences.items():
            reader = SequenceReader(path, leaf["item"], leaf["is_stacked"])
            self._sums[path], self.longest[path] = (reader, slice(self.size, self.size + reader.width)), 0
            self.size += reader.width
            bounds.append(np.tile([[-LARGEST], [LARGEST]], reader.width))
        return bounds

    def _write_fields(self, observation: Any, row: Floats) -> None:
        super()._write_fields(observation, row)
        for path, (reader, columns) in self._sums.items():
            items, count = reader.find(observation)
            table = np.zeros((count, reader.width), np.float32)
            reader.write(items, table)
            reader.require_finite(table)
            row[columns], self.longest[path] = table.sum(axis=0), max(self.longest[path], count)

    def by_name(self, row: Floats) -> dict[str, float]:
        named = super().by_name(row)
        for path, (_, columns) in self._sums.items():
            for at, total in enumerate(row[columns].tolist()):
                named[f"the sum of column {at} of {field_text(path)}"] = total
        return named
