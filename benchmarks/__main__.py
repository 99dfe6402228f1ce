"""Run every speed benchmark, each in a process of its own."""

import argparse
import subprocess
import sys

from benchmarks import ROOT
from benchmarks.table import add_options

NAMES = (
    "last_layer",
    "full_network",
    "convergence",
    "gradient",
    "wide",
    "startup",
    "programs",
    "studies",
    "workers",
    "scale",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add_options(parser)
    options = parser.parse_args()
    flags = [f"--{flag}" for flag in ("save", "tiny") if getattr(options, flag)]
    flags += [f"--{name}={path.absolute()}" for name in ("data", "old") if (path := getattr(options, name))]
    commands = {name: [sys.executable, "-m", f"benchmarks.{name}", *flags] for name in NAMES}
    if failed := [name for name, command in commands.items() if subprocess.run(command, cwd=ROOT).returncode]:
        sys.exit(f"These benchmarks stopped with an error: {', '.join(failed)}.")
