"""Construction of design matrix blocks from specs and a table."""
