"""Making, adapting and checking envs, and encoding their spaces."""
