"""Data preparation steps, each of which maps a table to a new table; and panel lags."""
