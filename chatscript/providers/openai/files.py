"""Requests to the Files API."""

from typing import IO
from urllib.parse import quote

import httpx2
import openai

from chatscript.core.messages import Json
from chatscript.core.settings import Settings
from chatscript.providers.openai.http_requests import parse_json_response, post_request, send_request
from chatscript.providers.openai.wire_format import ServerError
from chatscript.providers.remote_file import File


def upload_file(settings: Settings, name: str, content: IO[bytes], purpose: str) -> File:
    """Upload `content` as `name`. It is streamed, and a retry rewinds it."""
    file = (name.encode(errors="replace").decode(), content, "application/octet-stream")
    return post_request(
        settings,
        "/files",
        {"purpose": purpose},
        lambda response: _parse_file(parse_json_response(response)),
        [("file", file)],
    )


def list_files(settings: Settings, purpose: str | None) -> list[File]:
    """Return the files on all pages, or only those with `purpose`."""
    files_by_id: dict[str, File] = {}
    query = {"purpose": purpose} if purpose else {}

    def fetch_next_page(sdk: openai.OpenAI) -> bool:
        page = parse_json_response(sdk.get("/files", cast_to=httpx2.Response, options={"params": query}))
        new_files = {item["id"]: _parse_file(item) for item in page["data"] if item["id"] not in files_by_id}
        if page.get("has_more"):
            if not new_files:
                raise ServerError("it says that there are more files, but its next page has none")
            query["after"] = page["data"][-1]["id"]
        files_by_id.update(new_files)
        return bool(page.get("has_more"))

    while send_request(settings, "/files", fetch_next_page):
        pass
    return list(files_by_id.values())


def delete_file(settings: Settings, file_id: str) -> None:
    """Delete the file `file_id`. It is not an error if the file no longer exists."""

    def call_sdk(sdk: openai.OpenAI) -> None:
        try:
            body = parse_json_response(
                sdk.delete(f"/files/{quote(file_id, safe='')}", cast_to=httpx2.Response)
            )
        except openai.NotFoundError as error:
            if file_id in error.message:  # an earlier attempt may have deleted it and lost the response
                return
            raise
        if body.get("deleted") is False:
            raise ServerError(f"{file_id} was not deleted")

    send_request(settings, "/files/ID", call_sdk)


def _parse_file(item: Json) -> File:
    name, purpose = (str(item.get(field) or "") for field in ("filename", "purpose"))
    return File(str(item["id"]), name, int(item.get("bytes") or 0), purpose, int(item.get("created_at") or 0))
