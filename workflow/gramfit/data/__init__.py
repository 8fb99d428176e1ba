"""A `Table` of typed columns, which models read by name and row range.

Each source file is a `Partition`: a list of chunks, each a contiguous row range, kept in a store.
A label is a cell's text, a level is one value of a categorical column, and `InvalidCells` are
rows whose cells raise an error in any model that uses them.
"""
