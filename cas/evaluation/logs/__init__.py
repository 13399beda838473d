"""The logs of evaluators. Each row is kept whole, and gains the fields of `cas.datasets.mapping.logged`."""
