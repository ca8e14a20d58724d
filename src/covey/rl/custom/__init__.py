"""What runs an algorithm that the user has written."""
