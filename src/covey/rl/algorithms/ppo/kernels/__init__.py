"""PPO's compiled code."""
