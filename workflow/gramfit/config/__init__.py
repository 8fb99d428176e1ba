"""The YAML config: its schema, loading, and expansion into specs."""
