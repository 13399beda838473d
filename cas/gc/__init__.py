"""Reclaiming the space of what was released."""
