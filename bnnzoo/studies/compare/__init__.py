"""`compare`: several backends on one model."""
