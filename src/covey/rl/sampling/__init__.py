"""Workers that step envs with a policy."""
