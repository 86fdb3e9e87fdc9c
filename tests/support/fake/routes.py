"""The endpoints. A handler takes the server and a request, and returns a Raw or a Failure."""

import json
import re
from functools import partial

from . import audio, batches, chat, completions, embeddings, files, images, moderations, responses
from .param_types import check_type
from .replies import Answer, Raw, RequestRejected


def handle_model_request(wire_format, server, request):
    """Validate `request`, and return the next scripted reply in `wire_format`."""
    request.api = wire_format.API
    check_type(request.body, wire_format.Params, server.allowed_keys)
    request.messages = wire_format.parse_messages(request.body)
    wire_format.check_request(request.body, server)
    answer = server.get_next_reply(request)
    if not isinstance(answer, Answer):
        return answer
    server.wait(answer.delay, answer.gate)
    if request.body.get("stream"):
        return Raw(
            events=list(wire_format.build_events(answer, request, server)),
            pause=answer.pause,
            drop=answer.drop,
        )
    body = json.dumps(wire_format.build_body(answer, request, server)).encode()
    return Raw(body[: len(body) // 2] if answer.cut else body)


ROUTES = {
    "POST /v1/audio/speech": audio.create_speech,
    "POST /v1/audio/transcriptions": audio.create_transcription,
    "POST /v1/batches": batches.create_batch,
    "GET /v1/batches": batches.list_batches,
    "GET /v1/batches/([^/]+)": lambda *args: batches.retrieve_batch(dispatch_request, *args),
    "GET /v1/files/([^/]+)/content": batches.get_file_content,
    "POST /v1/files": files.upload_file,
    "GET /v1/files": files.list_files,
    "DELETE /v1/files/([^/]+)": files.delete_file,
    "POST /v1/images/generations": images.generate_images,
    "POST /v1/images/edits": images.edit_images,
    "POST /v1/moderations": moderations.create_moderation,
    "POST /v1/completions": completions.create_completion,
    "POST /v1/embeddings": embeddings.create_embeddings,
    "POST /v1/chat/completions": partial(handle_model_request, chat),
    "POST /v1/responses": partial(handle_model_request, responses),
}


def dispatch_request(server, request):
    """Call the handler whose pattern matches; the pattern's groups become further arguments."""
    target = f"{request.method} {request.path.partition('?')[0]}"
    for pattern, handler in ROUTES.items():
        if match := re.fullmatch(pattern, target):
            return handler(server, request, *match.groups())
    raise RequestRejected(f"Invalid URL ({target})", status=404)
