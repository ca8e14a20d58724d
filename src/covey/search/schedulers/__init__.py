"""Schedulers decide which trials go on. Each is settings, under Ray's names, and a Judge that applies them."""
