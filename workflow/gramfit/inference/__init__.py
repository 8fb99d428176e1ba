"""A fitted model: its estimates, statistics, tests and predictions, as arrays."""
