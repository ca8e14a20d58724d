"""Kernels are written for what LLVM compiles for, which under emulation is not the machine."""

import runpy

import pytest

from covey.array.cpu import simd


@pytest.mark.parametrize(
    ("machine", "triple", "is_arm"),
    [
        ("ARM64", "x86_64-pc-windows-msvc", False),
        ("ARM64", "aarch64-pc-windows-msvc", True),
        ("arm64", "arm64-apple-darwin24.0.0", True),
    ],
)
def test_llvms_target_decides_whether_kernels_are_for_arm(machine, triple, is_arm, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("llvmlite.binding.get_process_triple", lambda: triple)
    assert runpy.run_path(simd.__file__)["IS_ARM"] == is_arm
