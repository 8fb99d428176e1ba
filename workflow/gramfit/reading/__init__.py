"""Reading of files and data frames into a `Table`.

`ingest_file` parses each file once into a `Partition`. `assemble_table` matches the partitions'
columns by name and assigns each one type.
"""
