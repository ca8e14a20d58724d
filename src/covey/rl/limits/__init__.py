"""Constraints that steer training: a cost for each step, a critic of that cost, and a multiplier that weighs it."""
