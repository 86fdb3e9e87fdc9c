"""Parse multipart form requests."""

from email import message_from_bytes, policy
from typing import NamedTuple

from .replies import RequestRejected


class Upload(NamedTuple):
    name: str
    type: str
    data: bytes


def parse_form(request):
    """Return each field's text or `Upload` by name. Fields named `x[]` become a list under `x`."""
    header = f"content-type: {request.headers.get('content-type')}\r\n\r\n".encode()
    message = message_from_bytes(header + request.content, policy=policy.HTTP)
    if message.get_content_type() != "multipart/form-data":
        raise RequestRejected("Expected multipart/form-data.")
    fields = {}
    for part in message.iter_parts():
        name, data = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
        filename = part.get_filename()
        value = data.decode() if filename is None else Upload(filename, part.get_content_type(), data)
        if name.endswith("[]"):
            fields.setdefault(name[:-2], []).append(value)
        else:
            fields[name] = value
    return fields
