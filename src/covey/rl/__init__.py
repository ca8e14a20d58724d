"""PPO: sampling, learning, evaluation and the trained policy."""
