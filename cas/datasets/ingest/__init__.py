"""Rows coming in."""
