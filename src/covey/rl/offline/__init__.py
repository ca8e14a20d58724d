"""Data sets of steps: finding their files, reading them with checks, and recording them."""
