"""A bonus for reaching observations that are unlike earlier ones, which PPO may learn from beside the reward."""
