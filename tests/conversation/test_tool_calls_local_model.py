"""Tool loops on the real SmolLM2-360M: in this process, and behind llama.cpp's own `llama-server`."""

import pytest
from support.api_requests import both_apis, plain_and_streamed
from support.real_servers import MODEL, check_tool_loop

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.mark.parametrize("react", [False, True], ids=["native", "react"])
def test_tool_loop_runs_on_local_model(in_process_project, react):
    check_tool_loop(model=MODEL, react=react)


@plain_and_streamed
@both_apis
def test_tool_loop_runs_on_llama_server(in_process_project, llama_server, api, streamed):
    check_tool_loop(streamed, model="smollm2", base_url=llama_server, api=api)
