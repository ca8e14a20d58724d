"""One worker's envs, stepped together."""
