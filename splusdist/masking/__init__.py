"""Public functions that remove neighbours from a stamp."""
