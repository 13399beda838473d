"""Where objects came from and what became of them: describe and audit."""
