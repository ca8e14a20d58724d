"""One of Ray's module paths."""
