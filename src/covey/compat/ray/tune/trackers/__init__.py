"""Sending results to MLflow and to Weights & Biases."""
