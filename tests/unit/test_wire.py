"""The declarations of the routes, and the check of a document against one."""

import importlib
import inspect
import json
import re
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noeta_sandbox import ProtocolError
from noeta_sandbox.calls.replies import parsed
from noeta_sandbox_browser.tools import TOOLS
from noeta_sandbox_tools.faces import mcp
from noeta_sandbox_tools.faces.face import SERVED
from noeta_sandbox_tools.server.app import LATER_FACES
from noeta_sandbox_tools.wire import routes, shapes
from noeta_sandbox_tools.wire.route import DECLARED, route
from tests.support.processes import ROOT

JOB = {"id": "bg-1", "command": "true", "status": "exited", "exit_code": 0}
ENDING = {"exit_code": 0, "timed_out": False, "stale": False, "truncated": [False, True]}
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


def test_the_daemon_serves_exactly_the_declared_routes():
    for module in LATER_FACES:
        importlib.import_module(module)
    assert SERVED.keys() == DECLARED.keys()


def test_no_route_is_spelled_out_a_second_time():
    paths = "|".join(re.escape(declared.path) for declared in DECLARED.values())
    sources = [*ROOT.glob("providers/**/*.py"), *ROOT.glob("sandbox_tools/**/*.py")]
    spelling = [path.name for path in sources if re.search(f'({paths})"', path.read_text())]
    assert sorted(spelling) == ["aio.py", "routes.py"]


def test_a_route_cannot_be_declared_twice():
    def again() -> None: ...

    with pytest.raises(ValueError, match="GET /v2/stat is declared twice"):
        route("GET /v2/stat", mutates=False)(again)


def test_the_daemon_lists_the_tools_that_the_browser_has():
    kinds = {str: "string", int: "integer", float: "number", bool: "boolean"}
    offered = {
        name: {
            parameter.name: {"type": kinds[parameter.annotation]}
            for parameter in list(inspect.signature(action).parameters.values())[1:]
        }
        for name, action in TOOLS.items()
    }
    assert {tool["name"]: tool["inputSchema"]["properties"] for tool in mcp._TOOLS} == offered


def test_bytes_and_names_that_are_not_utf8_survive_the_trip():
    snapshot = {"files": {"/caf\udce9": b"\xff\0", "/other": None}}
    assert parsed(routes.Snapshot, json.loads(shapes.encoded(snapshot))) == snapshot


def test_a_newer_field_is_dropped_and_an_optional_one_may_be_null():
    assert parsed(routes.Job, JOB | {"newer": 1, "output": None}) == JOB


@pytest.mark.parametrize(
    ("shape", "document"),
    [
        (routes.Job, [JOB]),
        (routes.Job, JOB | {"id": "bg-1\n"}),
        (routes.Job, JOB | {"command": None}),
        (routes.Job, JOB | {"status": "paused"}),
        (routes.Job, JOB | {"exit_code": 1.5}),
        (routes.Job, JOB | {"output": "a"}),
        (routes.Jobs, {"jobs": JOB}),
        (routes.Ending, ENDING | {"truncated": [True]}),
        (routes.Ending, ENDING | {"stale": "no"}),
        (routes.Entry, {"path": "", "mode": 0, "size": 0, "mtime": 10**400}),
        (routes.Snapshot, {"files": {"a": 1}}),
        (routes.Staging, {"state": "staged", "orphans": ["x" * 65]}),
    ],
)
def test_a_reply_that_does_not_fit_is_a_protocol_error(shape, document):
    assert parsed(routes.Ending, ENDING)["truncated"] == (False, True)
    with pytest.raises(ProtocolError, match="not valid"):
        parsed(shape, document)


@given(st.sampled_from([*routes.Job.__annotations__]), DOCUMENTS)
@pytest.mark.slow
def test_any_value_in_a_reply_gets_its_declared_type_or_is_refused(field: str, value: Any):
    try:
        job = parsed(routes.Job, JOB | {field: value})
    except ProtocolError:
        return
    types = {"exit_code": int | None, "dropped": int, "output": bytes}
    assert all(isinstance(found, types.get(name, str)) for name, found in job.items())
