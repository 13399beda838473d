"""Files, folders and model weights."""
