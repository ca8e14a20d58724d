"""Recording what an env renders."""

import contextlib
import importlib.util
import inspect
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import ConfigError, EnvError
from covey.common.wording import brief, listed
from covey.envs.adapter import BaseAdapter
from covey.envs.registry import unpacked
from covey.envs.source import EnvSource
from covey.envs.specs import creator_of
from covey.store.files import move

CODECS = {".mp4": "libx264", ".webm": "libvpx-vp9", ".gif": "gif"}


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in CODECS:
        raise ConfigError(f"--video takes a file that ends in {listed(CODECS, 'or')}; got {path}.")
    if not importlib.util.find_spec("av"):
        raise ConfigError('--video needs PyAV. Install it with pip install av, or with the extra "video".')


def takes_render_mode(source: EnvSource) -> bool:
    """Some envs prepare their rendering only if their constructor is told of it."""
    parameters = inspect.signature(unpacked(source.creator) if source.creator else creator_of(source.spec)).parameters
    is_open = source.spec is not None and any(found.kind is found.VAR_KEYWORD for found in parameters.values())
    return "render_mode" in parameters or is_open


def _frame(env: BaseAdapter) -> Array:
    try:
        frame = env.env.render()
    except Exception as error:
        raise EnvError(f"--video needs {env.name} to render, which raised {type(error).__name__}: {error}") from error
    if not (isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.shape[2] in (3, 4) and frame.dtype == np.uint8):
        got = f"an array of {frame.dtype} with shape {frame.shape}" if isinstance(frame, np.ndarray) else brief(frame)
        raise EnvError(f"--video needs {env.name}.render() to return a uint8 array (height, width, 3); got {got}.")
    return np.pad(
        frame[..., :3], ((0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)), "edge"
    )  # codecs need even sides


@contextlib.contextmanager
def recording(env: BaseAdapter, path: Path) -> Iterator[Callable[[], None]]:
    """Yields the call that adds the env's present frame. The file appears only once it is whole."""
    import av

    with contextlib.suppress(AttributeError):
        env.unwrapped.render_mode = "rgb_array"
    suffix, rate = path.suffix.lower(), getattr(env.env, "metadata", {}).get("render_fps") or 30
    partial = path.with_name(f".partial-{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with av.open(str(partial), "w") as container:
            stream: Any = container.add_stream(CODECS[suffix], Fraction(rate).limit_denominator(1000))
            stream.pix_fmt = "rgb8" if suffix == ".gif" else "yuv420p"

            def add_frame() -> None:
                frame = _frame(env)
                if not stream.codec_context.is_open:
                    stream.height, stream.width = frame.shape[:2]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))

            yield add_frame
            container.mux(stream.encode())
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)
