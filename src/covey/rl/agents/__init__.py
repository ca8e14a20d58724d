"""Several agents, and the policies that play them."""
