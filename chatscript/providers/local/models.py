"""Resolving `local:SPEC` to a GGUF file and the repository that it is downloaded from."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from chatscript.errors import ConfigError

SIZES = ("135M", "360M", "1.7B")
DEFAULT_SIZE = "360M"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SPEC_HELP = (
    f"After 'local:', give a SmolLM2 size ({', '.join(SIZES)}), the path of a GGUF file, "
    "or a file on huggingface.co as OWNER/REPO/FILE.gguf."
)

# No path component starts with a dot, so a hub file cannot be stored outside the cache directory.
_HUB_FILE = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/((?:\w[^/\\]*/)*\w[^/\\]*\.gguf)", re.IGNORECASE)


class LocalModel(NamedTuple):
    """The location and download source of a model's file."""

    file: Path
    repo: str = ""  # where a missing file is fetched from; empty for the user's own file
    repo_file: str = ""  # empty where the repository has weights to convert, and no GGUF file
    template: Path | None = None  # replaces the file's own chat template


def resolve_model(model: str) -> LocalModel:
    """Return the local model that `model` names, without network access. Its file may not exist yet."""
    spec = DEFAULT_SIZE if model == "local" else model.removeprefix("local:")
    if spec.upper() in SIZES:
        name = f"SmolLM2-{spec.upper()}-Instruct"
        template = Path(__file__).with_name("smollm2.jinja")
        return LocalModel(get_cache_directory() / f"{name}.gguf", f"HuggingFaceTB/{name}", template=template)
    if spec == "MiniLM":
        return LocalModel(get_cache_directory() / "all-MiniLM-L6-v2.gguf", MINILM)
    path = os.path.expanduser(spec)
    if os.path.isfile(path):
        return LocalModel(Path(path).resolve())
    if hub_file := _HUB_FILE.fullmatch(spec):
        return LocalModel(get_cache_directory() / spec, hub_file[1], hub_file[2])
    raise ConfigError(f"The model {model!r} is no SmolLM2 size, and there is no such file. {SPEC_HELP}")


def get_cache_directory() -> Path:
    """Return chatscript's directory in the Hugging Face cache, without the slow import of huggingface_hub."""
    home = os.getenv("HF_HOME") or Path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    assets = os.getenv("HF_ASSETS_CACHE") or Path(home, "assets")
    return Path(assets, "chatscript").expanduser().absolute()
