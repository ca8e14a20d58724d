"""Telling the user's own classes from those of libraries."""

import sys


def is_users_class(cls: type) -> bool:
    """Whether it is defined outside Python, covey and the installed packages."""
    package = cls.__module__.partition(".")[0]
    if package == "__main__":
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file
    return not (is_installed or package == "covey" or package in sys.stdlib_module_names)
