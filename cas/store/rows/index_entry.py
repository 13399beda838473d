"""An entry of the row index: 8 bytes of an example's id, 10 of a seeded checksum of its row, and the row's number.

Workers need these and nothing else of the store, so they stand apart.
"""

ID_BYTES = 8
KEY_BYTES = 18
ENTRY_BYTES = 26
