"""The /batches endpoints. A batch runs when it is first retrieved, unless a test has paused batches."""

import json
import threading
import time
from urllib.parse import parse_qsl, urlsplit

from openai.types import BatchCreateParams

from . import files
from .param_types import check_type
from .replies import Failure, Raw, RequestRejected
from .request import Request

PAGE_SIZE = 2


class Batches:
    def __init__(self):
        self.by_id = {}  # by id, as the API describes them
        self.lines = {}  # by id, the lines of the input file
        self.executed_requests = []  # the requests that were run
        self.paused = False  # while true, every batch stays in progress
        self.scripted_outcomes = []  # (final status, number of requests to run) for each next batch
        self.on_create = lambda: None  # called after creation; may block, or return a replacement reply
        self.lock = threading.Lock()

    @property
    def sizes(self):
        return [len(lines) for lines in self.lines.values()]


def create_batch(server, request):
    body, batches = request.body, server.batches
    check_type(body, BatchCreateParams, server.allowed_keys)
    file, data = server.files.get(body["input_file_id"], ({}, b""))
    if file.get("purpose") != "batch":
        raise RequestRejected("input_file_id must be a file with the purpose 'batch'.", "input_file_id")
    lines = [json.loads(text_line) for text_line in data.splitlines()]
    _check_input(lines, body["endpoint"], len(data))
    batch = {"id": f"batch_{request.number}", "object": "batch", "status": "validating", **body}
    batches.lines[batch["id"]] = lines
    batches.by_id[batch["id"]] = batch | {"created_at": int(time.time())}
    return batches.on_create() or Raw(batches.by_id[batch["id"]])


def _check_input(lines, endpoint, byte_count):
    if len(lines) > 50_000 or byte_count > 200e6:
        raise RequestRejected("The file is too large.")
    if len({line["custom_id"] for line in lines}) < len(lines):
        raise RequestRejected("Each custom_id must be unique.")
    if len({line["body"]["model"] for line in lines}) > 1:
        raise RequestRejected("A batch is for one model.")
    if any(
        (line["method"], line["url"]) != ("POST", endpoint) or line["body"].get("stream") for line in lines
    ):
        raise RequestRejected("Each line is a POST to the batch's endpoint, and is not streamed.")


def list_batches(server, request):
    after = dict(parse_qsl(urlsplit(request.path).query)).get("after")
    newest_first = [*server.batches.by_id.values()][::-1]
    start = [batch["id"] for batch in newest_first].index(after) + 1 if after else 0
    return Raw(
        {
            "object": "list",
            "data": newest_first[start : start + PAGE_SIZE],
            "has_more": start + PAGE_SIZE < len(newest_first),
        }
    )


def retrieve_batch(route, server, request, batch_id):
    batches = server.batches
    if not (batch := batches.by_id.get(batch_id)):
        return Failure(404, f"No batch found with id '{batch_id}'.")
    with batches.lock:
        if batch["status"] in ("validating", "in_progress"):
            batch |= {"status": "in_progress"} if batches.paused else _run_batch(route, server, batch_id)
    return Raw(batch)


def _run_batch(route, server, batch_id):
    batches, lines = server.batches, server.batches.lines[batch_id]
    status, count = (
        batches.scripted_outcomes.pop(0) if batches.scripted_outcomes else ("completed", len(lines))
    )
    if status == "failed":
        error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached."}
        return {"status": status, "errors": {"object": "list", "data": [error]}}
    output, errors = [], []
    for line in lines[:count]:
        request = Request(
            "POST", line["url"], {}, json.dumps(line["body"]).encode(), len(batches.executed_requests) + 1
        )
        batches.executed_requests.append(request)
        try:
            reply = route(server, request)
        except RequestRejected as rejection:
            reply = rejection.failure
        failed = isinstance(reply, Failure)
        body = json.loads(reply.body) if isinstance(reply.body, bytes) else reply.body
        response = {"status_code": reply.status if failed else 200, "body": body}
        (errors if failed else output).append(
            {"custom_id": line["custom_id"], "response": response, "error": None}
        )
    if status == "expired":
        error = {"code": "batch_expired", "message": "It could not be run within the completion window."}
        errors += [
            {"custom_id": line["custom_id"], "response": None, "error": error} for line in lines[count:]
        ]
    final_fields = {"status": status}
    for name, results in (("output", output), ("error", errors)):
        # The API does not guarantee an order.
        data = "".join(json.dumps(result) + "\n" for result in reversed(results)).encode()
        file = files.add_file(server, f"{name}.jsonl", "batch_output", data) if results else {}
        final_fields[f"{name}_file_id"] = file.get("id")
    return final_fields


def get_file_content(server, request, file_id):
    if file_id not in server.files:
        return Failure(404, f"No such File object: {file_id}")
    return Raw(server.files[file_id][1])
