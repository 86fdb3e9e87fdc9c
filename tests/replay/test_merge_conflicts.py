"""Transcripts that real git merges have left with conflict markers."""

import json
import os
import random
import shutil

import pytest
from support.conversations import build_chat_script, read_transcript_lines, replace_in_file
from support.project import require_program
from support.stress_sizes import choose_size

GIT_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Repository:
    """A git repository in `project`, in which each branch is recorded with an empty cache."""

    def __init__(self, project):
        self.project = project
        self.transcript_path = project.get_transcript_path("bot")
        project.write(".gitignore", "script.py\n")
        self.run_git("init", "-b", "main")

    def run_git(self, *args, status=0):
        command = [require_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return self.project.run_command(*command, *args, env=GIT_ENVIRONMENT, status=status)

    def commit(self):
        self.run_git("add", "-A")
        self.run_git("commit", "--allow-empty", "-m", "Record")
        shutil.rmtree(self.project.conversations / ".cache", ignore_errors=True)

    def merge_branches(self, change_theirs, change_ours, style="merge", status=1):
        """Commit the base, call each function on a branch of its own, and merge the branches."""
        self.commit()
        self.run_git("checkout", "-b", "colleague")
        change_theirs()
        self.commit()
        self.run_git("checkout", "main")
        change_ours()
        self.commit()
        self.run_git("-c", f"merge.conflictStyle={style}", "merge", "colleague", status=status)

    def merge_runs(self, base_script, their_script, our_script, **options):
        run_script = self.project.run
        run_script(base_script)
        self.merge_branches(lambda: run_script(their_script), lambda: run_script(our_script), **options)


@pytest.fixture
def repository(preloaded_project):
    return Repository(preloaded_project)


@pytest.mark.parametrize(
    ("style", "attributes", "is_committed"),
    [
        ("merge", "", False),
        ("diff3", "text eol=crlf", True),
        ("zdiff3", "conflict-marker-size=32", True),
    ],
)
def test_changes_to_steps_5_and_10_cost_one_request(repository, project, style, attributes, is_committed):
    project.write(".gitattributes", f"*.yaml {attributes}\n")
    their_script = build_chat_script(*"abcdEfghij")
    repository.merge_runs(
        build_chat_script(*"abcdefghij"), their_script, build_chat_script(*"abcdefghiJ"), style=style
    )
    if is_committed:
        repository.commit()
    conflict = repository.transcript_path.read_bytes()
    assert (b"\r\n" in conflict, b"<" * 32 in conflict) == ("crlf" in attributes, "32" in attributes)
    assert project.run(their_script, "--offline").stdout.endswith("reply 16 to j\n")
    assert repository.transcript_path.read_bytes() == conflict

    result = project.run(merged_script := build_chat_script(*"abcdEfghiJ"))
    assert result.requests == 1 and "Warning" not in result.stderr
    assert result.stdout.splitlines()[4::4] == ["reply 11 to E", "reply 15 to i"]
    assert read_transcript_lines(project) == [list("abcdEfghiJ")]
    assert project.clone().run(merged_script).stdout == result.stdout


def test_embeddings_of_both_branches_survive(repository, project):
    scripts = [
        f"from chatscript import embed\nprint(embed([f'{owner} {{i}}' for i in range(60)]))"
        for owner in ("their", "our")
    ]
    repository.merge_runs("", *scripts)
    our_output = project.run(scripts[1])
    assert our_output.requests == 0
    assert not any(b"<<<<<<<" in path.read_bytes() for path in project.conversations.rglob("*.yaml"))
    clone = project.clone()
    clone.run(scripts[0])
    assert clone.run(scripts[1]).stdout == our_output.stdout


@pytest.mark.parametrize("is_committed", [False, True])
def test_reply_spliced_by_git_is_never_replayed(repository, project, server, is_committed):
    template = "{}\n1\n2\n3\n4\n5\n{}"
    server.script(*(template.format(*pair) for pair in ("ab", "Ab", "aB")))
    repository.merge_runs(*map(build_chat_script, ("base", "theirs", "ours")))
    if is_committed:
        repository.commit()
    result = project.run(build_chat_script("ours"))
    if is_committed:
        assert result.stdout == "reply 4 to ours\n" and "git may have spliced it" in result.stderr
    else:
        assert (result.requests, result.stdout) == (0, template.format(*"aB") + "\n")


def test_markers_inside_messages_stay_text(repository, project, server):
    text = "<<<<<<< HEAD\nours\n||||||| base\n=======\ntheirs\n>>>>>>> colleague"
    server.responder = lambda request: f"{text}\n{request.prompt}"
    scripts = [build_chat_script(text, prompt) for prompt in ("base", "theirs", "ours")]
    repository.merge_runs(*scripts, style="diff3")
    repository.commit()
    result = project.run(scripts[1] + scripts[2])
    assert result.requests == 0
    assert read_transcript_lines(project, "assistant") == [
        [f"{text}\n{text}", f"{text}\n{prompt}"] for prompt in ("theirs", "ours")
    ]


def test_redone_take_wins_over_take_of_merge_base(repository, project):
    project.run(build_chat_script("a"))
    repository.merge_branches(
        lambda: project.run(build_chat_script("a"), "--redo", "bot:1"),
        lambda: project.run(build_chat_script("a", "b")),
    )
    assert project.run(build_chat_script("a", "b")).stdout == "reply 2 to a\nreply 4 to b\n"


def test_take_with_more_later_turns_wins(repository, project):
    repository.merge_runs(build_chat_script("a"), build_chat_script(*"abc"), build_chat_script(*"ab"))
    assert project.run(build_chat_script(*"abc")).requests == 0
    assert "bot:2 has 2 takes" in project.chatscript("takes", "bot:2").stdout


def test_edit_made_during_conflict_is_replayed(repository, project):
    repository.merge_runs(*(build_chat_script("a", prompt) for prompt in ("base", "theirs", "ours")))
    replace_in_file(repository.transcript_path, "reply 4 to ours", "corrected")
    assert project.run(build_chat_script("a", "ours")).stdout == "reply 1 to a\ncorrected\n"


def test_chat_lines_of_both_branches_survive(repository, project):
    def ask(prompt):
        project.chatscript("ask", "--thread", "bot", prompt)

    ask("a")
    repository.merge_branches(lambda: ask("theirs"), lambda: ask("ours"))
    ask("more")
    assert read_transcript_lines(project) == [["a", "theirs"], ["a", "ours", "more"]]


def test_invalid_side_is_reported_at_its_text_line(project):
    sides = "<<<<<<< HEAD\nname: bot\n=======\nname: *bot\n>>>>>>> colleague\n"
    project.write("conversations/bot.yaml", f"format: 1\n{sides}end: true\n")
    result = project.run(build_chat_script("a"), status=2)
    assert "bot.yaml, line 5: on one side of a merge conflict, aliases" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(choose_size(2, 60)))
def test_random_merge_requests_only_what_neither_side_recorded(repository, project, server, seed):
    rng, replies_by_history = random.Random(seed), {}

    def generate_reply(request):
        """Return a reply that shares most text lines with the others, so that git splices them."""
        text_lines = [rng.choice([f"row {i}"] * 6 + ["", "=======", f"{request.number}"]) for i in range(9)]
        reply = "\n".join(["Reply:", *text_lines, rng.choice(["end", "end", "trailing space "])])
        history = tuple(text for _, text in request.messages)
        replies_by_history.setdefault(history, []).append(reply)
        return reply

    def mutate_prompts(prompts):
        index = rng.randrange(len(prompts) + 1)
        return [*prompts[:index], rng.choice("xyz"), *prompts[index + rng.randrange(2) :]]

    def run_prompts(prompts):
        """Return each history of the run, with its reply."""
        script = build_chat_script(*prompts).replace("bot.assistant()", "json.dumps(bot.assistant())")
        history, replies = (), {}
        output = project.run(f"import json\n{script}").stdout
        for prompt, reply in zip(prompts, map(json.loads, output.splitlines()), strict=True):
            replies[*history, prompt] = reply
            history = (*history, prompt, reply)
        return replies

    server.responder, recorded = generate_reply, {}
    run_prompts(base := list("abcd"))
    theirs, ours = mutate_prompts(base), mutate_prompts(base)
    repository.merge_branches(
        lambda: recorded.update(run_prompts(theirs)),
        lambda: recorded.update(run_prompts(ours)),
        style=rng.choice(["merge", "diff3", "zdiff3"]),
        status=None,
    )
    prompts, request_count = rng.choice([theirs, ours, mutate_prompts(theirs)]), len(server.requests)
    replies = run_prompts(prompts)
    assert all(reply in replies_by_history[history] for history, reply in replies.items())
    assert len(server.requests) - request_count == len(replies.keys() - recorded.keys())
    assert b"\n<<<<<<<" not in repository.transcript_path.read_bytes()
    shutil.rmtree(project.conversations / ".cache")
    assert run_prompts(prompts) == replies
