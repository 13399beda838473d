"""Releasing versions, reclaiming their space, and verifying a store."""
