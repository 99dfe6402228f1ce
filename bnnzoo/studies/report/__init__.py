"""Reports: a self-contained page, tables in other formats, and what a study puts in them."""
