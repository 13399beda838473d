"""The pydantic models of the objects that have ids. Each says what it hashes and what it links to."""
