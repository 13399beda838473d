"""Taking from a remote."""
