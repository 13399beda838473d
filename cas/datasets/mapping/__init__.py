"""Which parts of a row are its example."""
