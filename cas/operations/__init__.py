"""The commands that take an object of any kind."""
