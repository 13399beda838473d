"""The LMDB database, and its transactions."""
