"""Publishing completed patches as a version of the catalogue and the index."""
