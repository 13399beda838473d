"""Datasets: how rows map to examples, and how they are added, found and compared."""
