"""`covey.fit`: one call that trains an algorithm on an env, and searches where a setting is a range."""
