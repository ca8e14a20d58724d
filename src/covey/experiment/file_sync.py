"""Trials on machines that cannot see the experiment's folder: files travel with the requests and the replies."""

import dataclasses
import functools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.backends.protocol import Backend, Host, OutputSink, Reply, Slot
from covey.common.nested import Config
from covey.experiment.protocol import Step, TrialContext
from covey.store.checkpoints import write_checkpoint
from covey.store.files import inside
from covey.store.names import MANIFEST, is_drivers
from covey.store.segments import is_segment, link_or_copy

Files = dict[str, bytes]


@dataclass(frozen=True)
class _TrialFiles:
    folder: Path  # the trial's, as the driver names it
    own: Files
    checkpoint_name: str = ""
    checkpoint: Files = dataclasses.field(default_factory=dict)
    shared: tuple[str, ...] = ()  # further files of it: segments that the driver has, in `earlier`
    earlier: Path | None = None


def _read(folder: Path, paths: Iterable[Path]) -> Files:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def _own_files(folder: Path) -> list[Path]:
    tops = [top for top in folder.iterdir() if not is_drivers(top.name)]
    return [path for top in tops for path in (top, *top.rglob("*")) if path.is_file()]


def _write(folder: Path, files: Files) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = inside(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _unpack(sent: _TrialFiles, folder: Path) -> None:
    _write(folder, sent.checkpoint)
    for name in sent.shared:
        assert sent.earlier is not None
        inside(folder, name).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(inside(sent.earlier, name), inside(folder, name))


class RemoteTrialFolder:
    """Runs the trial in a temporary folder, and sends back what appears there with each checkpoint and at the end."""

    def __init__(self, factory: Callable[..., Any], config: Config, context: TrialContext, sent: _TrialFiles) -> None:
        self._root, self._home = Path(tempfile.mkdtemp(prefix="covey-trial-")), sent.folder
        self._folder = self._root / sent.folder.parent.name / sent.folder.name
        start = self._root / "start" / sent.checkpoint_name if context.restore_from else None
        try:
            _write(self._folder, sent.own)
            if start:
                _write(start, sent.checkpoint)
            self._sent = self._stamps()
            self._last: tuple[Path, Path] | None = (
                (start, context.restore_from) if start and context.restore_from else None
            )
            self._runner = factory(config, dataclasses.replace(context, folder=self._folder, restore_from=start))
        except BaseException:
            shutil.rmtree(self._root, ignore_errors=True)
            raise

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in _own_files(self._folder)}

    def _changed(self) -> Files:
        before, self._sent = self._sent, self._stamps()
        return _read(self._folder, [path for path, stamp in self._sent.items() if before.get(path) != stamp])

    def step(self, lent_cpus: int) -> Step:
        step: Step = self._runner.step(lent_cpus)
        return step

    def save(self, folder: Path) -> _TrialFiles:
        here = self._folder / folder.name
        self._runner.save(here)
        names = {path: path.relative_to(here).as_posix() for path in here.rglob("*")}
        ours, drivers = self._last or (None, None)
        shared = tuple(name for name in names.values() if ours and is_segment(name) and (ours / name).exists())
        files = _read(here, [path for path, name in names.items() if name not in shared])
        if ours and ours != here and ours.is_relative_to(self._folder):
            shutil.rmtree(ours)
        self._last = here, folder  # kept, so that the next can link to its segments
        return _TrialFiles(self._home, self._changed(), folder.name, files, shared, drivers)

    def close(self) -> _TrialFiles:
        try:
            self._runner.close()
            return _TrialFiles(self._home, self._changed())
        finally:
            shutil.rmtree(self._root, ignore_errors=True)


class FileSyncBackend:
    """Wraps any back end. A checkpoint is whole in the experiment's folder before the reply to `save` is passed on."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.wake, self.close = backend, backend.wake, backend.close
        self._in_remote_folder = functools.cache(lambda factory: functools.partial(RemoteTrialFolder, factory))

    def host(self, factory: Callable[..., Any], args: tuple[Any, ...], slot: Slot, output: OutputSink) -> Host:
        config, context = args
        sent = _TrialFiles(context.folder, _read(context.folder, _own_files(context.folder)))
        if start := context.restore_from:
            sent = dataclasses.replace(sent, checkpoint_name=start.name, checkpoint=_read(start, start.rglob("*")))
        return self._backend.host(self._in_remote_folder(factory), (config, context, sent), slot, output)

    def wait(self, seconds: float | None) -> Reply | None:
        reply = self._backend.wait(seconds)
        if reply and isinstance(sent := reply.value, _TrialFiles):
            _write(sent.folder, sent.own)
            if sent.checkpoint:
                facts = json.loads(sent.checkpoint.pop(MANIFEST))
                folder = inside(sent.folder, sent.checkpoint_name)
                write_checkpoint(folder, functools.partial(_unpack, sent), facts)
        return reply
