"""Reads tables.

`delimited`, `xlsx` and `parquet` each turn a file into a `Grid` of text. `layout` finds the header in it, and `scan`
the rows. `columns` matches the columns to the flags and the model, and `records` or `texts` makes the examples.
"""
