"""The steps of reading a file: bytes, then a grid of cells, the table within it, and typed columns."""
