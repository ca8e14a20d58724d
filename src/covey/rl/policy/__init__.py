"""What a policy is, and acting with one."""
