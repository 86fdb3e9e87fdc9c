"""Concurrent, asynchronous and nested tool calls."""

import asyncio
import threading

import pytest
from support.api_requests import create_conversation, get_reply, plain_and_streamed
from support.fake import Answer
from support.tool_calls import build_tool_call, create_tool_responder, get_tool_results

from chatscript import tool

pytestmark = pytest.mark.usefixtures("any_model", "in_process_project")


@pytest.mark.parametrize("is_async", [False, True])
def test_concurrent_tool_calls_overlap_and_keep_result_order(server, is_async):
    thread_barrier, task_barrier = threading.Barrier(3, timeout=30), asyncio.Barrier(3)

    def meet(n: int):
        thread_barrier.wait()
        return n

    async def meet_async(n: int):
        await asyncio.wait_for(task_barrier.wait(), 30)
        return n

    server.script(Answer(calls=[("meet", {"n": n}) for n in range(3)]), "done")
    bot = create_conversation(
        tools=[tool(meet_async, name="meet") if is_async else tool(meet, concurrent=True)]
    )
    bot.assistant()
    assert get_tool_results(bot) == ["0", "1", "2"]


@plain_and_streamed
def test_async_tool_runs_on_caller_event_loop(server, streamed):
    async def main():
        loop = asyncio.get_running_loop()

        async def same():
            return asyncio.get_running_loop() is loop

        bot = create_conversation(tools=[same])
        return (
            "".join([chunk async for chunk in bot.stream_async()])
            if streamed
            else await bot.assistant_async()
        )

    server.responder = create_tool_responder("same")
    assert asyncio.run(main()) == "got true"


@pytest.mark.slow
@pytest.mark.parametrize("outer_mode", ["blocking", "async"])
@pytest.mark.parametrize("inner_mode", ["blocking", "streamed", "async"])
def test_tool_may_run_nested_conversation_with_tools(server, outer_mode, inner_mode):
    async def work():
        return "deep"

    async def delegate():
        nested_bot = create_conversation("helper", tools=[work])
        return (
            await nested_bot.assistant_async()
            if inner_mode == "async"
            else get_reply(nested_bot, inner_mode == "streamed")
        )

    server.script(build_tool_call("delegate"))
    server.responder = create_tool_responder("work")
    bot = create_conversation(tools=[delegate])
    assert (
        bot.assistant() if outer_mode == "blocking" else asyncio.run(bot.assistant_async())
    ) == "got got deep"


def test_cancelled_async_tool_runs_again_on_next_turn(server):
    started = asyncio.Event()

    async def work():
        if not started.is_set():
            started.set()
            await asyncio.sleep(60)
        return "fine"

    async def cancel_running_tool():
        turn_task = asyncio.create_task(create_conversation(tools=[work]).assistant_async())
        await asyncio.wait_for(started.wait(), 30)
        [tool_task] = asyncio.all_tasks() - {turn_task, asyncio.current_task()}
        tool_task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await turn_task

    server.responder = create_tool_responder("work")
    asyncio.run(cancel_running_tool())
    assert create_conversation(tools=[work]).assistant() == "got fine"
