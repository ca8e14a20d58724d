"""What a policy would earn, estimated from a log of what another did."""
