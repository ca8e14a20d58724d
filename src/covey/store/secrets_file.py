"""The one file that holds the secrets of an experiment's config. Every other file has only their ids."""

import contextlib
import json
import re
from pathlib import Path

from covey.common import secrets
from covey.common.errors import ConfigError
from covey.common.nested import Config, copy_containers, flatten
from covey.store import files, values
from covey.store.names import HEADER, SECRETS

_ID = re.compile(r'"\$secret": \[\s*"([0-9a-f]+)"')


def _home(folder: Path) -> Path | None:
    """The experiment that a folder belongs to. For a confirmation, that is its search."""
    nearby = (folder, *folder.parents[:3])
    return next((path for path in reversed(nearby) if (path / HEADER).is_file()), None)


def _read(home: Path) -> dict[str, str | int]:
    with contextlib.suppress(OSError, ValueError):  # whatever needs a secret that is missing says so
        stored = json.loads((home / SECRETS).read_bytes())
        if isinstance(stored, dict):
            return {name: value for name, value in stored.items() if isinstance(value, str | int)}
    return {}


def take_secrets(config: Config) -> None:
    """Have this process mask the secrets in a config that it is about to run."""
    for path, value in flatten(copy_containers(config)).items():
        if isinstance(value, str) and secrets.MASK in value:
            raise ConfigError(
                f"{path} is {value!r}, which stands for a secret that covey masked when it wrote this config. "
                "Put the real value in its place."
            )
    secrets.note(config)


def load_secrets(folder: Path) -> None:
    """Make those of the experiment around `folder` known to `values.decode`, if this user may read them."""
    if home := _home(folder):
        values.secrets_by_id.update(_read(home))


def keep_secrets(folder: Path, text: str) -> None:
    """Store the secrets that this JSON, which is about to be written in an experiment's folder, names."""
    named = {name: values.secrets_by_id[name] for name in _ID.findall(text) if name in values.secrets_by_id}
    if not named:
        return
    home = _home(folder) or folder
    stored = _read(home)
    if named.keys() <= stored.keys():
        return
    if not (home / ".gitignore").exists():
        (home / ".gitignore").write_text(f"{SECRETS}\n", encoding="utf-8")
    with files.replacement(home / SECRETS) as partial:
        partial.unlink(missing_ok=True)
        partial.touch(mode=0o600)
        partial.write_text(json.dumps(stored | named, indent=1), encoding="utf-8")
