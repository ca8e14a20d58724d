"""Starting a policy as a copy of a function, a data set or a checkpoint."""
