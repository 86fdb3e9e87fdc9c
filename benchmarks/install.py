"""Install chatscript and the other libraries in separate virtual environments, with compiled bytecode."""

import subprocess
import sys
import venv
from pathlib import Path

PROJECT = Path(__file__).parent.parent
CHATSCRIPT_VENV = PROJECT / ".bench" / "chatscript"
PEERS_VENV = PROJECT / ".bench" / "peers"


def install_environments() -> None:
    print("Installing the implementations under .bench/", file=sys.stderr)
    _install_packages(PEERS_VENV, "dspy~=3.5.1", "diskcache", "openai")
    _install_packages(CHATSCRIPT_VENV, f"{PROJECT}[memory]")  # pip always reinstalls a local directory


def _install_packages(environment: Path, *requirements: str) -> None:
    if not (environment / "bin" / "pip").exists():
        venv.create(environment, symlinks=True, with_pip=True)
    pip = [str(environment / "bin" / "pip"), "install", "--quiet", "--disable-pip-version-check", "--compile"]
    subprocess.run([*pip, *requirements], check=True, stdout=sys.stderr)
