"""Policies that other libraries trained, as covey checkpoints. No code in their files is ever run."""
