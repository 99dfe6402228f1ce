"""Runs the command line as `python -m bnnzoo`."""

from bnnzoo.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
