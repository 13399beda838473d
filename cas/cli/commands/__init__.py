"""A file for each command. Its docstring is the text of its manual page: see `cas.cli.manual`."""
