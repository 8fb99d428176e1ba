"""Formulas and row-wise expressions: parsing, evaluation and coding."""
