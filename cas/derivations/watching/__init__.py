"""Seeing what a step reads, and checking later that all of it is unchanged."""
