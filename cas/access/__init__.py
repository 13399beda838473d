"""Into and out of a store by NAME, for commands and steps alike."""
