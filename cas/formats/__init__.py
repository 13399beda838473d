"""One reader or writer per file format. Nothing here knows of the store."""
