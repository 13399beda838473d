"""Derivations: steps named by everything that goes into them, and the cache of their outputs."""
