"""Exchanging objects with other stores, through a folder or a bucket."""
