"""The methods, and an environment for each peer. No peer is a dependency of the package."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import ROOT

OURS = "bnnzoo"


class InstallError(Exception):
    """A peer cannot be installed on this machine."""


@dataclass(frozen=True)
class Peer:
    """What to install, as the arguments of one installer call after another."""

    steps: tuple[str, ...]
    python: str = "3.12"
    installer: str = "uv"


PEERS = {
    "gp": Peer(("scikit-learn==1.10.0",)),
    # laplace-torch declares torchvision but never imports it, and torchvision would choose the torch build.
    "laplace-torch": Peer(
        (
            "torch==2.13.0 numpy scipy tqdm opt-einsum torchmetrics einops einconv linear_operator unfoldNd",
            "--no-deps laplace-torch==0.5.1 curvlinops-for-pytorch==3.0.1 backpack-for-pytorch==1.7.1",
        ),
        python="3.11",
        installer="pip",
    ),
    "bde": Peer(("sklearn-contrib-bde==1.0.2",)),
    "numpyro": Peer(("numpyro==0.22.0",)),
    "pymc": Peer(("pymc==6.5.0 nutpie==0.16.11",)),
}
METHODS = (OURS, *PEERS)


def script(method: str) -> Path:
    """The file that fits a method."""
    return Path(__file__).parent / "fitters" / f"fit_{method.replace('-', '_')}.py"


def interpreter(method: str, folder: Path) -> Path:
    """The Python that runs a method. A peer's is made under `folder` when it is first needed."""
    if method == OURS:
        return Path(sys.executable)
    peer, home = PEERS[method], folder.absolute() / method
    python, stamp = home / "bin" / "python", home / "installed.txt"
    if stamp.is_file() and stamp.read_text() == repr(peer):
        return python
    print(f"Installing {method} in {home}", file=sys.stderr)
    versions = dict.fromkeys([peer.python, "3.12", "3.13"])
    base = _call(ROOT / "scripts" / "find-python", *versions).strip()
    _call(base, "-m", "venv", "--clear", home, *(["--without-pip"] if peer.installer == "uv" else []))
    for step in peer.steps:
        if peer.installer == "uv":
            _call(sys.executable, "-m", "uv", "pip", "install", "--python", python, *step.split())
        else:
            _call(python, "-m", "pip", "install", "--no-compile", *step.split())
    stamp.write_text(repr(peer))
    return python


def _call(*command: str | os.PathLike[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise InstallError(done.stderr.strip()[-500:] or f"{Path(command[0]).name} failed")
    return done.stdout
