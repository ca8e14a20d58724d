"""Samples, and what is kept of them."""
