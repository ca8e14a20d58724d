"""`covey.evaluate`: a policy and its baseline on the same episodes."""
