"""`tune`: a search over settings, by cross-validation."""
