"""The CPU back end: graphs become instructions, which one precompiled function interprets."""
