"""The example's algorithm. Its folder stays off the import path, where other tests would meet its files."""

from pathlib import Path

_EXAMPLE = Path(__file__).parents[1] / "examples" / "own_algorithm.py"
exec(compile(_EXAMPLE.read_text(encoding="utf-8"), _EXAMPLE, "exec"))
