"""The event loop that runs trials."""
