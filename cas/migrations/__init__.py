"""The way from each released format to the next."""
