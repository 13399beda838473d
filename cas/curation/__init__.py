"""Looking at rows, and making new datasets of them, inside the store."""
