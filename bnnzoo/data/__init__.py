"""Reading tables, and checking and encoding X and y."""
