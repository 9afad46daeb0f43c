"""Arrays to RGB images."""
