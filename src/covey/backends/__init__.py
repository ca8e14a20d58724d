"""Host an object, call it, and hear if it dies."""
