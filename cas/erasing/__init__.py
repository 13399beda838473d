"""Taking some data out of a store for good."""
