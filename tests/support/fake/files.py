"""The /files endpoints. `server.files` maps each file ID to its metadata and content."""

from urllib.parse import parse_qsl, urlsplit

from openai.types import FileListParams, FilePurpose

from .forms import parse_form
from .param_types import check_type
from .replies import Raw, RequestRejected

PAGE_SIZE = 3  # far fewer than at OpenAI, so that tests exercise pagination


def add_file(server, name, purpose, data):
    file_id = f"file-{len(server.requests)}-{len(server.files)}"
    file = {"id": file_id, "object": "file", "filename": name, "purpose": purpose, "bytes": len(data)}
    server.files[file_id] = file | {"created_at": 1_790_000_000, "status": "processed"}, data
    return server.files[file_id][0]


def upload_file(server, request):
    fields = parse_form(request)
    if fields.keys() != {"file", "purpose"} or not 0 < len(fields["file"].data) <= 512e6:
        raise RequestRejected("Send a purpose, and a file of at most 512 MB that is not empty.")
    check_type(fields["purpose"], FilePurpose, ())
    return Raw(add_file(server, fields["file"].name, fields["purpose"], fields["file"].data))


def list_files(server, request):
    query = dict(parse_qsl(urlsplit(request.path).query))
    check_type(query, FileListParams, server.allowed_keys)
    files = [file for file, _ in server.files.values() if query.get("purpose") in (None, file["purpose"])][
        ::-1
    ]
    start = [file["id"] for file in files].index(query["after"]) + 1 if "after" in query else 0
    return Raw(
        {
            "object": "list",
            "data": files[start : start + PAGE_SIZE],
            "has_more": start + PAGE_SIZE < len(files),
        }
    )


def delete_file(server, request, file_id):
    if not server.files.pop(file_id, None):
        raise RequestRejected(f"No such File object: {file_id}", "id", status=404)
    return Raw({"id": file_id, "object": "file", "deleted": True})
