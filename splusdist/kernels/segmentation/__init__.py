"""Segmentation of an image into the target galaxy, its neighbours and the sky."""
