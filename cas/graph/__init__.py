"""Objects, their kinds, links and events, the refs that name them, and the one walk over them."""
