"""Figures, pages and publication tables."""
