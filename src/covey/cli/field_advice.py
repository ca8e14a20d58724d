"""What `covey check` says of an observation's texts, grids and lists."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from covey.common.wording import counted
from covey.envs.checking_encoder import CheckingEncoder
from covey.envs.fields import field_name, field_text, unreadable_fields
from covey.envs.images import category_grids
from covey.envs.spaces import FieldPath


class Checked(NamedTuple):
    lines: list[tuple[str, str]]
    settings: dict[str, Any]  # of an algorithm, without which the env cannot be trained


def field_advice(encoders: Sequence[CheckingEncoder]) -> Checked:
    """From the encoder of each agent, after random play."""
    texts: dict[FieldPath, tuple[str, str]] = {}
    dropped: dict[FieldPath, tuple[str, str]] = {}
    grids: dict[FieldPath, tuple[str, str]] = {}
    longest: dict[FieldPath, int] = {}
    for encoder in encoders:
        for path in encoder.texts.paths:
            texts[path] = "Text", f"{field_text(path)} never changed, so it is left out"
        for path, change in encoder.texts.changes.items():
            dropped[path] = "Text", change
        for path, what in unreadable_fields(encoder.space).items():
            dropped[path] = (
                "Field",
                f"{field_name(path)!r} is {what}, which a network cannot take. Name it in drop_fields",
            )
        for grid in category_grids(encoder.space, encoder.mask_key):
            text = "is taken for categories, and convolved. If its cells are amounts, set embed_grids=False"
            grids[grid.path] = "Grid", f"{field_text(grid.path)} {text}"
        for path, rows in encoder.longest.items():
            longest[path] = max(rows, longest.get(path, 0))

    lines, settings = list((texts | dropped | grids).values()), dict[str, Any]()
    if dropped:
        settings["drop_fields"] = [field_name(path) for path in dropped]
    for path, rows in longest.items():
        text = f"{field_text(path)} had up to {counted(rows, 'row')}. It needs network=nn.Sets(longest=...)"
        if encoders[0].choices:
            text += f", or nn.Sets(picks={field_name(path)!r}) if the action picks a row"
        lines.append(("List", text))
    if longest:  # a policy that has learned may meet longer lists than random play has
        settings["network"] = {"sets": {"longest": 2 * max(1, *longest.values())}}
    return Checked(lines, settings)
