"""Options in `multiprocessing` workers, under each start method."""

import pytest
from support.fake import Answer

SCRIPT = """
    import multiprocessing

    def approve_all(name, arguments):
        return True

    @tool(confirm=True)
    def delete_file():
        print("deleted", flush=True)

    def request_reply(prompt):
        bot = Conversation("bot", tools=[delete_file])
        bot.user(prompt)
        try:
            return bot.assistant()
        except NotRecorded:
            return "not recorded"

    configure(model="model-0", approve=approve_all)

    if __name__ == "__main__":
        for index, options in enumerate({options}):
            configure(**options)
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(pool.apply_async(request_reply, [str(index)]).get(60), flush=True)
"""
pytestmark = pytest.mark.parametrize("method", ["forkserver", "spawn"])


def test_each_pool_uses_the_current_model_and_mode(project, server, method):
    options = [{"model": "model-a"}, {"model": "model-b"}, {"mode": "offline"}]
    result = project.python(SCRIPT.format(options=options, method=method))
    assert [request.body["model"] for request in server.requests] == ["model-a", "model-b"]
    assert result.stdout.endswith("not recorded\n")


@pytest.mark.parametrize("denial", ["False", "lambda name, arguments: False"])
def test_revoked_approval_does_not_reach_the_next_pool(project, server, method, denial):
    call = Answer(calls=[("delete_file", {})])
    server.script(call, "first", call, "second")
    result = project.python(SCRIPT.format(options=f"[{{}}, dict(approve={denial})]", method=method))
    assert result.stdout.split() == ["deleted", "first", "second"]
