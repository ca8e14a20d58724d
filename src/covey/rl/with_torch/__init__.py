"""All that imports torch. The rest of covey imports this only when a network needs it."""
