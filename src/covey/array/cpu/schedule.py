"""Orders instructions by the tower whose weights they use, and lets buffers share memory.

A tower's instructions run together, so that its arrays stay in the cache. Towers that need nothing of each other can
run on two threads at once, each with its weights in one core's cache.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from covey.array.cpu.instructions import LEAST_SHARED_COST, Instruction
from covey.array.cpu.layout import ACROSS, VECTOR
from covey.array.cpu.views import Buffer

MOST_IMBALANCE = 0.72  # the larger strand's share. Beyond it, threads do better to share each instruction


class Stage(NamedTuple):
    """Two strands that may run side by side. The second is often empty."""

    first: list[Instruction]
    second: list[Instruction]


def _by_level(instructions: Sequence[Instruction]) -> list[dict[str | None, list[Instruction]]]:
    """Each level needs only those before it, and within a level no tower needs another."""
    levels: dict[int, dict[str | None, list[Instruction]]] = collections.defaultdict(dict)
    written: dict[Buffer, tuple[str | None, int]] = {}
    for instruction in instructions:
        sources = [written[view.buffer] for view in instruction.operands if view.buffer in written]
        towers = {view.buffer.tower for view in instruction.operands} - {None}
        towers = towers or {tower for tower, _ in sources} - {None}
        tower = towers.pop() if len(towers) == 1 else None
        level = max([level + (other != tower) for other, level in sources], default=0)
        level = max(level, int(tower is not None))  # the first level only prepares inputs
        written[instruction.operands[0].buffer] = tower, level
        levels[level].setdefault(tower, []).append(instruction)
    return [levels[level] for level in sorted(levels)]


def staged(instructions: Sequence[Instruction], sides: dict[str | None, int] | None) -> list[Stage]:
    """`sides` remembers on which strand each tower ran last. Without it, everything is on the first."""
    stages = []
    for towers in _by_level(instructions):
        stage = Stage([one for own in towers.values() for one in own], [])
        if sides is not None and len(towers) > 1:
            stage = _forked(towers, sides) or stage
        stages.append(stage)
    return stages


def _forked(towers: dict[str | None, list[Instruction]], sides: dict[str | None, int]) -> Stage | None:
    costs = {tower: sum(instruction.cost for instruction in own) for tower, own in towers.items()}
    loads, chosen, total = [0, 0], {}, sum(costs.values())
    for tower in sorted(costs, key=lambda tower: (tower not in sides, -costs[tower])):
        side = sides.get(tower)
        if side is None or loads[side] + costs[tower] > 0.55 * total:
            side = int(loads[1] < loads[0]) if side is None or loads[0] != loads[1] else side
        chosen[tower] = side
        loads[side] += costs[tower]
    if min(loads) < LEAST_SHARED_COST / 4 or max(loads) > MOST_IMBALANCE * total:
        return None
    for tower, side in chosen.items():
        sides.setdefault(tower, side)
    return Stage(*([one for tower, own in towers.items() if chosen[tower] == side for one in own] for side in (0, 1)))


def _can_overwrite(instruction: Instruction, buffer: Buffer) -> bool:
    """Whether an elementwise result may take the memory of an operand that nothing reads later."""
    result = instruction.operands[0]
    if instruction.op >= ACROSS or buffer.size != result.buffer.size or result.offset:
        return False
    return all(view[1:] == result[1:] for view in instruction.operands if view.buffer is buffer)


def allocate(stages: Sequence[Stage]) -> int:
    """Give every scratch buffer its offset, and return the bytes that they need in all."""
    last_use: dict[Buffer, Instruction] = {}
    last_stage: dict[Buffer, tuple[int, int]] = {}  # with the strand that uses it there, or -1 for both
    writes: collections.Counter[Buffer] = collections.Counter()
    for number, stage in enumerate(stages):
        for side, strand in enumerate(stage):
            for instruction in strand:
                writes[instruction.operands[0].buffer] += 1
                for view in instruction.operands:
                    if view.buffer.kind == "scratch":
                        is_on_both = last_stage.get(view.buffer) in ((number, 1 - side), (number, -1))
                        last_use[view.buffer], last_stage[view.buffer] = (
                            instruction,
                            (number, -1 if is_on_both else side),
                        )

    # Each strand reuses only what it has freed itself, and the most recent first, since that is still in its cache.
    free: list[dict[int, list[int]]] = [collections.defaultdict(list) for _ in range(2)]
    placed: set[Buffer] = set()
    end = 0
    for stage in stages:
        freed_after = []
        for side, strand in enumerate(stage):
            for instruction in strand:
                result = instruction.operands[0].buffer
                used = dict.fromkeys([view.buffer for view in instruction.operands])
                ending = [buffer for buffer in used if last_use.get(buffer) is instruction]
                freed_after += [buffer for buffer in ending if last_stage[buffer][1] < 0]
                ending = [buffer for buffer in ending if last_stage[buffer][1] >= 0]
                if result.kind == "scratch" and result not in placed:
                    placed.add(result)
                    spent = [one for one in ending if one is not result and _can_overwrite(instruction, one)]
                    if spent and writes[result] == 1:
                        result.offset = spent[0].offset
                        ending.remove(spent[0])
                    elif free[side][result.size]:
                        result.offset = free[side][result.size].pop()
                    else:
                        # The gap keeps equal buffers from lying a power of two apart, and one thread's off another's.
                        result.offset, end = end, end + result.size + VECTOR
                for buffer in ending:
                    free[side][buffer.size].append(buffer.offset)
        for buffer in freed_after:
            free[0][buffer.size].append(buffer.offset)
    return end
