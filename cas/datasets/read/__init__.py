"""Reading stored rows."""
