"""Each subagent has tabs of its own; the main agent shares its tabs with the user's program."""

import threading

import pytest
from noeta.sdk import DEFAULT_PLUGINS, AgentDefinition, LLMResponse, TextBlock, ToolUseBlock

from noeta_sandbox import DockerProvider, Sandbox
from tests.browser.test_process import call, converse, text
from tests.support.providers import cleaned_up
from tests.support.sessions import END, Model, index_of, native_client, options, sandbox_of

NAMES = ("Ann", "Bob")


class Team:
    """The main agent opens a page, lets a model for each name work in parallel, and reads on."""

    def __init__(self, main, helpers):
        self.main, self.helpers = main, helpers

    def complete(self, request):
        blocks = [block for message in request.messages for block in message.content]
        for name, model in self.helpers.items():
            if TextBlock(name) in blocks:
                return model.complete(request)
        if sum(message.role == "assistant" for message in request.messages) != 1:
            return self.main.complete(request)
        task = {"subagent_type": "helper", "description": "d"}
        uses = [ToolUseBlock(name, "Task", task | {"prompt": name}) for name in self.helpers]
        return LLMResponse("tool_use", uses)


@pytest.mark.slow
def test_parallel_subagents_keep_to_their_own_pages(docker_engine, tmp_path):
    in_step = threading.Barrier(len(NAMES), timeout=60)

    def together(step):
        return lambda seen: (in_step.wait(), step(seen))[1]

    def helper(name):
        page = f"data:text/html,<button onclick=\"alert('{name}');this.after('Done')\">{name}"
        return Model(
            together(lambda _: ("browser_navigate", {"url": page})),
            together(lambda seen: ("browser_click", {"index": index_of(name, seen[0])})),
            together(lambda _: ("browser_extract", {})),
            ("browser_click", {"index": 1}),  # the main agent's button
            END,
        )

    main = Model(
        ("browser_navigate", {"url": "data:text/html,<button>Chief"}), ("browser_extract", {})
    )
    helpers = {name: helper(name) for name in NAMES}
    definition = AgentDefinition("Helps.", "You help.", plugins=(*DEFAULT_PLUGINS, "browser"))
    with cleaned_up(DockerProvider, state_dir=tmp_path / "state") as make_provider:
        provider, agent = make_provider(), options(agents={"helper": definition})
        with native_client(provider, Team(main, helpers), tmp_path, agent) as client:
            task_id = client.start(goal="Work.").task_id
            users = Sandbox(provider.attach(sandbox_of(provider, task_id))).browser.extract()

    for name, other in (NAMES, NAMES[::-1]):
        _, clicked, page, refusal = helpers[name].texts
        assert f'dialog "{name}"' in clicked
        assert "Done" in page.partition("\n\n")[2]
        assert other not in clicked + page
        assert "another task's tab" in refusal
    for page in (main.texts[-1], users):
        assert "Chief" in page
        assert not any(name in page for name in NAMES)


def by(task, tool, **arguments):
    return call(tool, **arguments) | {"task": task}


@pytest.mark.slow
def test_what_a_page_does_during_another_tasks_call_reaches_its_own_task(shell, site):
    popup = site.page("<h1>Popup</h1>")
    late = site.page(f"""<button>Mine</button><script>
        new BroadcastChannel('go').onmessage = () => {{
            alert('Late'); open('{popup}', '', 'noopener'); location = '/attachment?name=late.csv'
        }}</script>""")
    trigger = site.page("""<button>Other</button><script>
        new BroadcastChannel('go').postMessage(0); fetch('/slow?seconds=1&text=')</script>""")
    _, _, *others, elements, mine = map(
        text,
        converse(
            shell,
            "tasks",
            by("a", "navigate", url=late),
            by("a", "get_markdown"),
            by("b", "navigate", url=trigger),
            by("b", "get_markdown"),
            by("b", "get_clickable_elements"),
            by("a", "get_clickable_elements"),
            by("a", "get_markdown"),
        ),
    )
    assert "Mine" in elements
    for sign in ("Late", "new tab", "late.csv"):
        assert sign in mine
        assert sign not in "".join(others)


@pytest.mark.slow
def test_the_longest_idle_subagent_makes_room_and_is_told(shell):
    tasks = ["", *"abcdefghijklm"]
    opening = [by(task, "navigate", url=f"data:text/html,Page-{task}.") for task in tasks]
    reading = [by(task, "get_markdown") for task in ("", "b", "a")]
    *_, main, kept, closed = map(text, converse(shell, "many-tasks", *opening, *reading))
    assert main.endswith("Page-.")
    assert kept.endswith("Page-b.")
    assert 'Page-a." was closed to make room' in closed
