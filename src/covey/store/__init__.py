"""Experiment folders, the journal, checkpoints and result logs."""
