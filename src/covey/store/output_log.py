"""What a trial prints, kept within a fixed size."""

import contextlib
from pathlib import Path
from typing import IO

from covey.common import secrets
from covey.store import files

NAME, OLDER_NAME = "output.log", "output.older.log"
MOST_BYTES = 512 * 1024  # in each of the two files


class OutputLog:
    """The newest output is in output.log. When that is full, it takes the place of output.older.log."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._file: IO[bytes] | None = None

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # on a full disk, it is results that should stop the run
            self._file = self._file or files.open_to_append(self._path)
            files.append(self._file, secrets.masked(text).encode(errors="backslashreplace"))
            if self._file.tell() >= MOST_BYTES:
                self.close()
                self._path.replace(self._path.with_name(OLDER_NAME))

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
