"""The random bits of `hashed_uniform`, for any type that has Python's integer operators."""

from typing import Any

WORD = 0xFFFFFFFF
MULTIPLIERS = 0x21F0AAAD, 0x735A2D97  # of a 32-bit mixer that Wellons's hash prospector found
OFFSET = 0x3C6EF372  # keeps a seed of 0 from staying 0
BITS = 23  # so that a half can be added in float32


def _mixed(x: Any) -> Any:
    x = ((x ^ (x >> 16)) * MULTIPLIERS[0]) & WORD
    x = ((x ^ (x >> 15)) * MULTIPLIERS[1]) & WORD
    return x ^ (x >> 15)


def uniform_bits(seed: Any, index: Any) -> Any:
    """A whole number below 2**BITS. The arguments are signed 64-bit integers, or unsigned 32-bit ones."""
    return _mixed(_mixed(_mixed(seed + OFFSET) ^ index) ^ seed) >> (32 - BITS)


def uniform_from(bits: Any) -> Any:
    """From those bits as floats."""
    return (bits + 0.5) * 2.0**-BITS
