"""A real MCP server on stdio, or with `--http` on a port that it prints.

On stdio, each start appends the process ID to pids.txt.
"""

import os
import socket
import sys
import time

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

TOOL_NAMES = ["add", "files.read", "files_read", "fail", "picture", "token", "sleep", "die"]
TOKEN = "t0ken-of-the-test"
INSTRUCTIONS = "Amounts are in cents."


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    page = [
        types.Tool(
            name=name,
            description=f"Does {name}.",
            input_schema={"type": "object"},
            annotations=None if name == "files_read" else types.ToolAnnotations(read_only_hint=True),
        )
        for name in TOOL_NAMES[start : start + 3]
    ]
    return types.ListToolsResult(tools=page, next_cursor=str(start + 3) if TOOL_NAMES[start + 3 :] else None)


async def call_tool(context, params):
    name, text = params.name, f"{params.name} ran"
    if "blocks" in (params.arguments or {}):  # the caller chooses the result
        content = [types.TextContent(text=block) for block in params.arguments["blocks"]]
        return types.CallToolResult(content=content, structured_content=params.arguments["data"])
    if "log_path" in (params.arguments or {}):
        with open(params.arguments["log_path"], "a") as log:
            print(name, file=log)
    if name == "add":
        text = str(sum(params.arguments.values()))
    elif name == "token":
        text = f"{os.environ.get('MY_TOKEN')} {os.environ.get('OPENAI_API_KEY')}"
    elif name == "sleep":
        await anyio.sleep_forever()
    elif name == "die":
        os._exit(1)
    content = [types.TextContent(text=text)]
    if name == "picture":
        content.append(types.ImageContent(data="AAAA", mime_type="image/png"))
    return types.CallToolResult(content=content, is_error=name == "fail")


server = Server("test", instructions=INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def serve_http():
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    statuses = [int(status) for status in os.environ.get("CALL_STATUSES", "").split()]

    async def check_authorization(scope, receive, send):
        if statuses and (b"mcp-method", b"tools/call") in scope.get("headers", ()):
            await Response(status_code=statuses.pop(0))(scope, receive, send)
            return
        is_authorized = (
            scope["type"] != "http" or (b"authorization", f"Bearer {TOKEN}".encode()) in scope["headers"]
        )
        await (app if is_authorized else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(check_authorization, log_level="critical")).run([listener])


if __name__ == "__main__":
    if "--http" in sys.argv:
        serve_http()
    else:
        with open("pids.txt", "a") as pids:
            print(os.getpid(), file=pids)
        print("noise on stderr", file=sys.stderr, flush=True)
        print("noise on stdout", flush=True)
        anyio.run(serve_stdio)
        if "--linger" in sys.argv:
            time.sleep(120)
