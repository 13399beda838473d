"""A project's working files, its `cas.lock`, and running its steps again."""
