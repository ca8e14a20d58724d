"""What the machine has, and who gets which part of it."""
