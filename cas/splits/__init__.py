"""Split sets, the piles that they cut datasets into, and the log of who read test rows."""
