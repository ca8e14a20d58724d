import os
import sys

# `python -m` puts the current folder first on the import path, where any file could stand in for a module.
if not sys.flags.safe_path and sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):  # noqa: PTH109, PTH120
    del sys.path[0]

from covey.cli.main import main

main()
