"""Where an experiment goes: `storage_path` and its older names, and a SyncConfig."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from covey.common.arguments import positive_number
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.secrets import without_secrets
from covey.compat.ray.air.config import RunConfig, SyncConfig
from covey.experiment.spec import UploadRules
from covey.store import remote
from covey.store.experiment import earlier_runs
from covey.store.names import default_storage


def sync_config_of(run: RunConfig) -> SyncConfig:
    given = SyncConfig(**run.sync_config) if isinstance(run.sync_config, dict) else run.sync_config or SyncConfig()
    if not isinstance(given, SyncConfig):
        raise ConfigError(f"sync_config must be a SyncConfig; got a {type(given).__name__}.")
    if given.syncer not in ("auto", None):
        raise ConfigError("covey runs no syncer of yours. Pass a pyarrow or fsspec file system as storage_filesystem.")
    return given


def storage_of(run: RunConfig) -> Path:
    """The local folder. For a remote store, that is its copy."""
    given = [os.fspath(path) for path in (run.storage_path, run.local_dir) if path is not None]
    upload_dir = sync_config_of(run).upload_dir
    addresses = given[:1] if run.storage_filesystem else [path for path in given if remote.is_address(path)]
    folders = {Path(p.removeprefix("file://")).expanduser().absolute() for p in given if p not in addresses}
    addresses += [os.fspath(upload_dir)] if upload_dir else []
    if len(folders) > 1:
        raise ConfigError(f"storage_path={given[0]!r} and local_dir={given[1]!r} are one option. Give one of them.")
    if len(set(addresses)) > 1:
        raise ConfigError(f"Results can go to one store; got {' and '.join(map(without_secrets, addresses))}.")
    if run.storage_filesystem and not addresses:
        raise ConfigError("storage_filesystem needs a storage_path inside it, such as 'my-bucket/results'.")
    folder = folders.pop() if folders else None
    if addresses:
        return remote.connect(addresses[0], run.storage_filesystem, folder).local
    return folder or default_storage()


def experiment_at(given: Any) -> Any:
    """Ray 1.x put all unnamed runs of "PPO" into the folder PPO. covey dates each, so that path means the newest."""
    if not isinstance(given, str | os.PathLike) or (path := Path(given).expanduser()).exists():
        return given
    runs = earlier_runs(path.parent, path.name, is_dated=True)
    if not runs:
        return given
    among = f", the newest of {len(runs)} such runs, and the others are left out" if len(runs) > 1 else ""
    notify(f"There is no {path}, since each unnamed run has a dated folder. {runs[0].name} stands for it{among}.")
    return runs[0]


def upload_rules(run: RunConfig) -> UploadRules:
    given = sync_config_of(run)
    return UploadRules(
        positive_number("sync_period", given.sync_period),
        bool(given.sync_on_checkpoint),
        positive_number("sync_timeout", given.sync_timeout),
        with_artifacts=given.sync_artifacts is not False,
    )


def idle_sync_settings(run: RunConfig, storage: Path) -> Iterator[str]:
    given = sync_config_of(run)
    if not remote.remote_of(storage):
        yield from ["sync_config has no effect: the storage path is local."] if given != SyncConfig() else []
        return
    if given.syncer is None:
        yield "syncer=None has no effect: results go to the remote storage path. Give a local one to upload nothing."
    if given.sync_artifacts_on_checkpoint is False and given.sync_artifacts is not False:
        yield "sync_artifacts_on_checkpoint=False has no effect: each upload takes all of a trial's changed files."
