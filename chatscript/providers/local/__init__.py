"""Models that run in this process, and are served over loopback HTTP."""

from chatscript.core.forking import ForkSafeLock, call_after_fork
from chatscript.providers.local.models import resolve_model
from chatscript.providers.local.server import start_server
from chatscript.providers.shadowing import prevent_script_shadowing

_servers: dict[object, tuple[str, str]] = {}
_start_lock = ForkSafeLock()
call_after_fork(_servers.clear)  # a fork copies no threads, so the child has no servers
prevent_script_shadowing()


def serve_model(model: str, embeddings: bool = False) -> tuple[str, str]:
    """Return the base URL and API key of `model` ("local" or "local:SPEC"). Download and start it once."""
    if (model, embeddings) not in _servers:
        with _start_lock:
            local_model = resolve_model(model)
            # The file is a key too, since several names can refer to one model.
            if (local_model.file, embeddings) not in _servers:
                _servers[local_model.file, embeddings] = start_server(local_model, embeddings)
            _servers[model, embeddings] = _servers[local_model.file, embeddings]
    return _servers[model, embeddings]
