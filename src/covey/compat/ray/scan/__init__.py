"""`covey scan`: what a Ray project uses, read from its source."""
