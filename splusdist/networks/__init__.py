"""Torch modules and the tensor transforms around them."""
