"""Optional dependencies: naming the command that installs a missing extra."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from chatscript.errors import ConfigError


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import in the block into a ConfigError that says `feature` needs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{feature} needs the '{extra}' extra ({error.name} is not installed). "
            f"Install it with:\n  {build_install_command(extra)}"
        ) from None


def build_install_command(extra: str) -> str:
    """Return the shell command that installs `extra`.

    It names the source of this installation, since a package index may have another "chatscript".
    """
    import shlex
    from importlib.metadata import distributions
    from pathlib import Path

    pip = [sys.executable, "-m", "pip", "install"]
    for distribution in distributions(name="chatscript"):
        if (distribution.read_text("INSTALLER") or "").strip() == "uv":  # its environments have no pip
            pip = ["uv", "pip", "install", "--python", sys.executable]
        if direct_url := distribution.read_text("direct_url.json"):
            source = json.loads(direct_url)
            url = source["url"]
            if source.get("dir_info", {}).get("editable"):  # pip takes only a path here, not "name @ URL"
                return shlex.join([*pip, "--editable", f"{Path.from_uri(url)}[{extra}]"])
            if vcs := source.get("vcs_info"):
                url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
            return shlex.join([*pip, f"chatscript[{extra}] @ {url}"])
    return shlex.join([*pip, f"chatscript[{extra}]"])
