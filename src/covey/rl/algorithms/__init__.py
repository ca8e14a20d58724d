"""A folder for each algorithm: its settings, its update, and its native and torch learners."""
