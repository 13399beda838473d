"""Where objects came from and what became of them: the one walk of the graph, describe and audit."""
