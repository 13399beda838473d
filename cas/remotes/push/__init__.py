"""Sending to a remote."""
