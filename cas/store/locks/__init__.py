"""The lock on the catalogue, and how commands tell gc what they need."""
