"""The command line: one small file per command, and the only code that prints.

The docstring of a command's file is the text of its manual page: see `manual`.
"""

import gc

gc.set_threshold(100_000)  # ahead of the imports, which leave no garbage and take a tenth longer if it is looked for
