"""The compiled code of the policy-gradient algorithms."""
