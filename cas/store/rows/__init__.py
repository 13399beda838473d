"""Numbered rows, the lists of them, and their index."""
