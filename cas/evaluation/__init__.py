"""Runs and their traces, and the labels and verdicts on those."""
