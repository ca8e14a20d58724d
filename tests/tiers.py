"""Marking single cases of a parametrised test. `make test` leaves out the thorough ones."""

import pytest


def thorough(*values, **options):
    """A slow case that repeats what a quicker one checks."""
    return pytest.param(*values, marks=pytest.mark.thorough, **options)


def system(*values, **options):
    """A case that starts processes."""
    return pytest.param(*values, marks=pytest.mark.system, **options)


def thorough_except(usual, cases):
    """All of `cases`, each a value or a tuple of values, with those that are not in `usual` marked thorough."""
    assert all(case in cases for case in usual)
    marked = []
    for case in cases:
        if case in usual:
            marked.append(case)
        elif isinstance(case, tuple):
            marked.append(thorough(*case))
        else:
            marked.append(thorough(case))
    return marked
