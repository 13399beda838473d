"""Where objects came from and what became of them."""
