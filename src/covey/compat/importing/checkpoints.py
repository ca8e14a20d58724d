"""`covey.import_checkpoint`, and the copies through which Ray's interface opens Ray's own checkpoints."""

import atexit
import contextlib
import dataclasses
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from covey.common import secrets
from covey.common.errors import ConfigError, StorageError
from covey.common.notices import notify
from covey.compat import sb3
from covey.compat.importing.trained import RefusedError, Trained
from covey.compat.importing.writing import write_trained
from covey.compat.ray.checkpoints.reading import find_rays, read_rays, why_not_rays
from covey.store.checkpoints import existing_path

PathLike = str | os.PathLike[str]


class Imported(NamedTuple):
    folder: Path
    trained: Trained
    remarks: list[str]  # on what does not carry over


def import_checkpoint(
    checkpoint: PathLike,
    out: PathLike,
    *,
    env: Any = None,
    env_config: Mapping[str, Any] | None = None,
    vec_normalize: PathLike | None = None,
    policy_id: str | None = None,
    squash_mean: bool = False,
) -> Path:
    """Turn a policy that RLlib or Stable-Baselines3 trained into a covey checkpoint with the same greedy actions.

    No code in the files is run, and neither library nor torch is needed. A notice says what does not carry over.

    Args:
        checkpoint: The folder of one of RLlib's checkpoints, or the zip file of a Stable-Baselines3 model.
        out: The folder to write, which must be new or empty. It is returned.
        env: The env to store with it, in the place of any that the checkpoint names.
        env_config: That env's arguments.
        vec_normalize: The file that Stable-Baselines3's `VecNormalize.save` wrote.
        policy_id: The only policy to import, of several.
        squash_mean: For SAC on RLlib's new stack, accept greedy actions that go through tanh as in training.
    """
    imported = convert(checkpoint, out, env, env_config, vec_normalize, policy_id, squash_mean)
    notify(" ".join(imported.remarks))
    return imported.folder


def convert(
    checkpoint: PathLike,
    out: PathLike,
    env: Any = None,
    env_config: Mapping[str, Any] | None = None,
    vec_normalize: PathLike | None = None,
    policy_id: str | None = None,
    squash_mean: bool = False,
) -> Imported:
    path, folder = _existing(checkpoint), Path(out).expanduser().absolute()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise StorageError(f"{folder} exists, and is left alone. Import into a new or empty folder.")
    with _explained(path):
        if path.is_file() and zipfile.is_zipfile(path):
            if policy_id is not None or squash_mean:
                raise ConfigError("The choice of a policy and squash_mean are for RLlib's checkpoints. Leave them out.")
            normalizer = None if vec_normalize is None else existing_path(vec_normalize)
            trained = sb3.read_model(path, normalizer, env, env_config or {})
        elif found := find_rays(path):
            if vec_normalize is not None:
                raise ConfigError(
                    "A VecNormalize file is for Stable-Baselines3. RLlib's checkpoints hold their filter."
                )
            trained = read_rays(found.folder, policy_id or found.policy_id, squash_mean)
        else:
            raise StorageError(why_not_rays(path))
    if env is not None:
        trained = dataclasses.replace(trained, env=env)
    if env_config:
        trained = dataclasses.replace(trained, env_config=trained.env_config | dict(env_config))
    secrets.note(trained.env_config)
    with _explained(path):
        return Imported(folder, trained, write_trained(trained, folder))


def _existing(checkpoint: PathLike) -> Path:
    """Stable-Baselines3 adds .zip to the name that it is given."""
    if isinstance(checkpoint, str | os.PathLike) and not Path(checkpoint).expanduser().exists():
        with contextlib.suppress(StorageError):
            return existing_path(f"{os.fspath(checkpoint)}.zip")
    return existing_path(checkpoint)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise StorageError(f"{path} cannot be imported with the same actions: {error}.") from None
    except FileNotFoundError as error:
        raise StorageError(f"{path} is not whole: {error.filename} is missing.") from None
    except (LookupError, TypeError, ValueError, AttributeError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, ConfigError | StorageError):
            raise
        raise StorageError(f"{path} is damaged, or in a format that covey does not know ({error!r}).") from error


def in_coveys_format(checkpoint: Any) -> Any:
    """For a checkpoint that Ray wrote, an imported copy that lasts as long as this process. Else `checkpoint`."""
    if not (isinstance(checkpoint, str | os.PathLike) and find_rays(Path(checkpoint).expanduser())):
        return checkpoint
    room = tempfile.mkdtemp(prefix="covey-import-")
    atexit.register(shutil.rmtree, room, ignore_errors=True)
    imported = convert(checkpoint, Path(room, "checkpoint"))
    source = f"{imported.trained.library} wrote {os.fspath(checkpoint)}, and covey goes on from its weights."
    notify(" ".join([source, *imported.remarks]))
    return imported.folder
