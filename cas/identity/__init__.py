"""Canonical JSON, text normalisation and the id formulas: pure functions, frozen."""
