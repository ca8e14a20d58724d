"""Packs a folder that one of the writers beside this has filled, as `imported/FOLDER.tar.xz`.

    python pack_checkpoints.py FOLDER

Ray stores the absolute paths of a checkpoint and of its own source. Each is blanked out, at the same length.
"""

import io
import re
import sys
import tarfile
from pathlib import Path

PATHS = re.compile(rb"/[\w./-]+(?=/ray/(rllib|tune|utils?|_private)/|/algorithm_state)")


def pack(folder):
    with tarfile.open(Path(__file__).with_name("imported") / f"{folder.name}.tar.xz", "w:xz") as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                data = PATHS.sub(lambda match: b"_" * len(match[0]), path.read_bytes())
                entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
