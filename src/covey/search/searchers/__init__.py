"""Searchers decide which configs are tried."""
