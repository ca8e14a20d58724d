"""This x86-64 machine against an emulated Arm one. `make test-arm` names that one's Python in COVEY_ARM_PYTHON."""

import contextlib
import os
import re
import subprocess

import pytest
import train_each
from support import TESTS, python, same_bits, saved_weights

pytestmark = [pytest.mark.timeout(1800), pytest.mark.system]

ASSEMBLY = """
import numba
from covey.array.cpu import kernel_cache
kernel_cache.to_compile = []
from covey.array.cpu import jit, matrix
product = numba.njit([matrix.product.argument_types], **jit._OPTIONS)(matrix.product.function)
print(*product.inspect_asm().values())
"""


def on_arm(*arguments):
    command, environ = [os.environ["COVEY_ARM_PYTHON"], *arguments], os.environ | {"PYTHONPATH": str(TESTS)}
    done = subprocess.run(command, capture_output=True, text=True, env=environ)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    here, there = (tmp_path_factory.mktemp(name) for name in ("x86", "arm"))
    with contextlib.chdir(here.parent):
        train_each.train(here)
        assert on_arm(train_each.__file__, there, here).startswith("aarch64")
        train_each.go_on(here, there)
    return here, there


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize("kind", train_each.KINDS)
def test_the_weights_are_the_same_bits_on_either_cpu_and_after_a_move_between_them(trained, kind):
    here, there = (side / kind for side in trained)
    expected = saved_weights(here / "whole")
    assert not same_bits(expected, saved_weights(here / "half"))
    for folder in (there / "whole", there / "moved", here / "moved"):
        assert same_bits(expected, saved_weights(folder)), folder


@pytest.mark.parametrize("cpu", ["neoverse-n1", "apple-m1"])
def test_no_tile_of_the_matrix_product_spills_a_register(cpu, monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", cpu)
    blocks = re.split(r"^(\.LBB\w+):.*$", on_arm("-c", ASSEMBLY), flags=re.MULTILINE)
    bodies = (
        re.match(rf"(?s).*\s{re.escape(label)}\n", code) for label, code in zip(blocks[1::2], blocks[2::2], strict=True)
    )
    loops = [body[0] for body in bodies if body and "fmla" in body[0]]
    assert len(loops) >= 5
    assert [loop for loop in loops if "[sp" in loop] == []


def test_every_kind_of_layer_trains_to_the_same_bits():
    cases = TESTS / "unit/array/bit_cases.py"  # it prints the width of the CPU's vectors, and then its digests
    assert on_arm(cases).split()[-3:] == python(cases).split()[-3:]


def test_the_threads_pass_their_own_tests():
    assert " passed" in on_arm("-m", "pytest", "-q", "-p", "no:cacheprovider", TESTS / "unit/rl/test_threads.py")
