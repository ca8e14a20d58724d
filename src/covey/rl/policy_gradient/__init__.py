"""What PPO, A2C, IMPALA, APPO and MARWIL share: a stochastic policy with a state value, and their losses' terms."""
