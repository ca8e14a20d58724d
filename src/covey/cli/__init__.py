"""The covey command and its experiment files."""
