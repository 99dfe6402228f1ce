"""Reference posteriors: making and certifying one, storing it, and those that are shipped."""
