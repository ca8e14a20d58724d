"""The limit on open files, which also limits how many trials one driver can run at once."""

import contextlib
import sys

WANTED = (8192, 65_536)  # macOS refuses the second
PER_TRIAL, SPARE = 4, 200  # a trial's logs; its process takes three more if it is on this machine


def raise_limit() -> int | None:
    """The usual soft limit is 1,024, or 256 on macOS. Returns the new one, if there is any."""
    if sys.platform == "win32":
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in WANTED:
        with contextlib.suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(hard, wanted), hard))
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if soft >= 0 else None


def most_trials(are_local: bool) -> int | None:
    limit = raise_limit()
    return limit and max(1, (limit - SPARE) // (PER_TRIAL + 3 * are_local))
