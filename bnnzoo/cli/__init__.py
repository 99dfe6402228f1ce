"""The `bnnzoo` command."""
