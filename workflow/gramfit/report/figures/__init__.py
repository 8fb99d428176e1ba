"""The figures. Each `draw_` function draws one; `selection` chooses them for a model."""
