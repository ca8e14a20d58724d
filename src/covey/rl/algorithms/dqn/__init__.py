"""Deep Q-learning (Mnih et al. 2015), with the parts of Rainbow (Hessel et al. 2018)."""
