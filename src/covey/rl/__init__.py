"""Sampling, learning, evaluation and trained policies, for every algorithm."""
