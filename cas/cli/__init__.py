"""The command line: one small file per command, and the only code that prints.

The docstring of a command's file is the text of its manual page: see `manual`.
"""
