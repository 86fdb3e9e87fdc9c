"""Run llama.cpp's own HTTP server on threads of this process."""

import os
import secrets
from pathlib import Path
from typing import Any

from chatscript.core.extras import require_extra
from chatscript.errors import ConfigError
from chatscript.providers.local.lifetime import keep_alive
from chatscript.providers.local.models import SPEC_HELP, LocalModel

CONTEXT_TOKENS = 8192
EMBEDDING_TOKENS = 512
MAX_THREADS = 8


def start_server(model: LocalModel, embeddings: bool = False) -> tuple[str, str]:
    """Serve `model` until the process ends, and return the base URL and the API key."""
    llama = _import_llama()  # first, so that nothing is downloaded where it could not run
    if not os.path.exists(model.file):
        with require_extra("local", "Downloading a local model"):
            from chatscript.providers.local.download import fetch_model
        fetch_model(model)
    _check_gguf_header(model.file)
    api_key = secrets.token_urlsafe()
    params = _configure_server(llama.CommonParams(), model, api_key)
    if embeddings:
        params.embedding = True
        params.n_ctx = params.n_batch = params.n_ubatch = EMBEDDING_TOKENS  # an input must fit in one batch
    try:
        server = llama.Server(params)
    except RuntimeError as error:
        advice = "Delete it, and it is fetched again" if model.repo else "Download it again"
        raise ConfigError(
            f"llama.cpp cannot load {model.file}. It may be damaged, too big for the free memory, or too "
            f"new for this xllamacpp. {advice}; or try a smaller model, or upgrade xllamacpp."
        ) from error
    keep_alive(server)
    return f"{server.listening_address}/v1", api_key


def _import_llama() -> Any:
    try:
        with require_extra("local", "A local model"):
            import xllamacpp
    except ImportError as error:
        advice = (
            "Install OpenMP's library: 'apt install libgomp1', or 'dnf install libgomp'."
            if "libgomp" in str(error)
            else "Reinstall xllamacpp, or use a server through base_url."
        )
        raise ConfigError(f"A local model needs llama.cpp, which does not load: {error}. {advice}") from error
    return xllamacpp


def _check_gguf_header(file: Path) -> None:
    try:
        with file.open("rb") as stream:
            magic = stream.read(4)
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from error
    if magic != b"GGUF":
        raise ConfigError(f"{file} is not a GGUF file. Replace or delete it. {SPEC_HELP}")


def _configure_server(params: Any, model: LocalModel, api_key: str) -> Any:
    params.model.path = str(model.file)
    params.model_alias = {model.file.stem}  # or replies would name the model by its path on this machine
    if model.template:
        params.chat_template = model.template.read_text("utf-8")

    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [api_key]
    params.ui = False
    params.endpoint_slots = False
    params.offline = True
    params.verbosity = -1  # suppresses errors too

    params.n_ctx = CONTEXT_TOKENS
    params.n_parallel = 1  # requests queue, and each has the whole context
    params.n_batch = 128  # Ctrl-C waits for the current batch
    params.cache_ram_mib = 0  # by default, up to 8 GB of earlier prompts are kept
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = get_thread_count()
    return params


def get_thread_count() -> int:
    """Return half the CPU count. The threads synchronise, so one on a busy core stalls all the others."""
    return max(1, min((os.process_cpu_count() or 1) // 2, MAX_THREADS))
