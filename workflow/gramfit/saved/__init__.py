"""Saved models. docs/python.md describes the file, which every later version must open."""
