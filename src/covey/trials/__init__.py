"""An algorithm as the trials of an experiment: its config, its plan, its results and its resumption."""
