"""Byte strings of bounded size, by hash."""
