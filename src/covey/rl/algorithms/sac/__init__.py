"""Soft actor-critic (Haarnoja et al. 2018), also for discrete actions (Christodoulou 2019)."""
