"""Array arithmetic, independent of files, formulas and Snakemake.

Start with `normal_equations`. The other modules refine it: for precision (`double_double`,
`products`, `scales`, `solve`), for many groups (`tiles`), and for sparsity (`categorical_matrix`,
`absorb`).
"""
