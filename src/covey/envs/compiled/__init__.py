"""Envs whose `reset` and `step` are plain functions, which training compiles."""
