"""Reading the checkpoints that RLlib itself wrote."""
