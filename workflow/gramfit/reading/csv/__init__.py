"""Delimited text: the layout is detected from the first lines, then chunks are parsed."""
