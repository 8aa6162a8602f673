"""Many trials: the command line, search, tracking and reproduction."""
