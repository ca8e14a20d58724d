"""Finding what an episode went on to achieve, in a replay buffer's ring."""

from covey.array.cpu.jit import entry
from covey.common.arrays import Array, Doubles, Ints
from covey.rl.kernels.layout import NEXT


@entry("void(i4[:, ::1], i8[::1], i8, f8[::1], i8[::1])")
def later_places(links: Array, places: Ints, most_steps: int, uniforms: Doubles, found: Ints) -> None:
    """For each of `uniforms`, one of the next `most_steps` rows of an episode, or the row itself if none follows."""
    for at in range(len(uniforms)):
        place, steps = places[at], 0
        while steps < most_steps and links[place, NEXT]:
            place += links[place, NEXT]
            place -= len(links) if place >= len(links) else 0
            steps += 1
        place = places[at]
        for _ in range(1 + int(uniforms[at] * steps)):
            place += links[place, NEXT]
            place -= len(links) if place >= len(links) else 0
        found[at] = place
