"""One run of each backend, scored on rows that were held out."""
