"""`covey.auto`: from an env and a time budget to a confirmed policy."""
