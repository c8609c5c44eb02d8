"""Every route, asked for another tenant's things. To the caller they must not exist."""

import json
import re
from typing import NamedTuple

import pytest

from noeta_sandbox.provisioner.api import build_api
from noeta_sandbox.provisioner.door import PROBES
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import aio, routes
from noeta_sandbox_tools.wire.route import DECLARED
from tests.support.tenants import shared, table


class Things(NamedTuple):
    sandbox_id: str
    checkpoint_id: str
    task_id: str
    name: str
    label: str
    #: Of an allocation that is not confirmed yet, which has the name and the next task.
    request_id: str
    named_task: str


NOBODYS = Things(
    *("sb-000000000000", "sb-000000000000.9", "no-task", "no-name", "no-label"),
    *("no-request-0000000", "no-named-task"),
)
GONE, NO_CHECKPOINT = 410, 409
# What the caller itself has.
MINE, MY_CHECKPOINT = "{mine}", "{my_checkpoint}"
THEIRS, THEIR_CHECKPOINT = "{sandbox_id}", "{checkpoint_id}"
FROM_THEIRS = {"task_id": "new", "checkpoint": THEIR_CHECKPOINT}


class Case(NamedTuple):
    status: int
    body: dict | None = None
    #: In the place of the path's sandbox.
    on: str = THEIRS
    query: str = ""


# A new route needs a case here for each place in which it takes an id, a name or a task.
CASES = {
    "POST /v1/sandboxes": [Case(NO_CHECKPOINT, FROM_THEIRS)],
    "PUT /v1/allocations/{request_id}": [
        Case(NO_CHECKPOINT, FROM_THEIRS | {"task_id": "{named_task}"})
    ],
    "PUT /v1/allocations/{request_id}/tagged": [
        Case(NO_CHECKPOINT, FROM_THEIRS | {"name": "{name}"})
    ],
    "PUT /v1/allocations/{request_id}/outbound": [
        Case(NO_CHECKPOINT, FROM_THEIRS | {"name": "{name}"})
    ],
    "PUT /v1/allocations/{request_id}/lazy": [
        Case(
            NO_CHECKPOINT, FROM_THEIRS | {"name": "{name}", "committer": {"name": "", "email": ""}}
        )
    ],
    "PUT /v1/allocations/{request_id}/fork": [
        Case(GONE, {"task_id": "{named_task}", "source": THEIRS}),
        Case(NO_CHECKPOINT, FROM_THEIRS | {"source": MINE}),
    ],
    "DELETE /v1/allocations/{request_id}": [Case(204, query="?task_id={named_task}")],
    "POST /v1/names/lookup": [Case(200, {"name": "{name}"})],
    "POST /v1/names/renew": [Case(204, {"name": "{name}", "request_id": "{request_id}"})],
    "POST /v1/release": [Case(204, {"task_id": "{task_id}"})],
    "GET /v1/sandboxes": [Case(200), Case(200, query=f"?only={THEIRS}")],
    "POST /v1/search": [Case(200, {"labels": {"of": "{label}"}})],
    "POST /v1/reap": [Case(200), Case(200, query="?dry_run=true")],
    "POST /v1/prune": [Case(200), Case(200, query="?dry_run=true")],
    "DELETE /v1/sandboxes/{sandbox_id}": [Case(GONE)],
    **{
        f"GET /v1/sandboxes/{THEIRS}/{what}": [Case(GONE)]
        for what in ("key", "history", "logs", "inspection", "refusals", "checkpoints")
    },
    **{
        f"POST /v1/sandboxes/{THEIRS}/{what}": [Case(GONE)]
        for what in ("confirm", "attach", "stop")
    },
    "PUT /v1/sandboxes/{sandbox_id}/egress": [Case(GONE, {"egress": "none"})],
    "PUT /v1/sandboxes/{sandbox_id}/secret": [
        Case(GONE, {"name": "KEY", "secret": {"value": "hunter2", "hosts": ["example.org"]}}),
        Case(GONE, {"name": "KEY", "secret": None}),
    ],
    "POST /v1/sandboxes/{sandbox_id}/previews": [Case(GONE, {"port": 8000, "seconds": 60})],
    "POST /v1/sandboxes/{sandbox_id}/previews/revoke": [Case(GONE, {})],
    "POST /v1/sandboxes/{sandbox_id}/checkpoints": [Case(GONE, {})],
    "POST /v1/sandboxes/{sandbox_id}/checkpoints/delete": [
        Case(GONE, {"checkpoints": [THEIR_CHECKPOINT]}),
        Case(204, {"checkpoints": [THEIR_CHECKPOINT]}, on=MINE),
    ],
    "POST /v1/sandboxes/{sandbox_id}/restore": [
        Case(GONE, {"checkpoint": MY_CHECKPOINT}),
        Case(NO_CHECKPOINT, {"checkpoint": THEIR_CHECKPOINT}, on=MINE),
    ],
    "POST /v1/sandboxes/{sandbox_id}/revert": [
        Case(GONE, {"steps": [[MY_CHECKPOINT, None]]}),
        Case(NO_CHECKPOINT, {"steps": [[THEIR_CHECKPOINT, None]]}, on=MINE),
        Case(NO_CHECKPOINT, {"steps": [[MY_CHECKPOINT, THEIR_CHECKPOINT]]}, on=MINE),
    ],
    "POST /v1/sandboxes/{sandbox_id}/diff": [
        Case(GONE, {"old": MY_CHECKPOINT}),
        Case(NO_CHECKPOINT, {"old": THEIR_CHECKPOINT}, on=MINE),
        Case(NO_CHECKPOINT, {"old": MY_CHECKPOINT, "new": THEIR_CHECKPOINT}, on=MINE),
    ],
    "GET /v1/checkpoints/{checkpoint_id}/tar": [Case(NO_CHECKPOINT)],
    "DELETE /v1/checkpoints/{checkpoint_id}": [Case(NO_CHECKPOINT)],
    **{f"GET {path}": [Case(200)] for path in ("/openapi.json", "/healthz", "/readyz")},
}
# Its figures change from one request to the next, so it has a test of its own.
METRICS = "GET /metrics"
CHANGE_NOTHING = ("/names/", "/search", "/diff", "/reap", "/prune")


def served(router):
    for route in router.routes:
        if included := getattr(route, "original_router", None):
            yield from served(included)
        else:  # a mount or a WebSocket has no methods, and must not be passed over
            methods = getattr(route, "methods", {"ANY"}) - {"HEAD"}
            yield from (f"{method} {route.path}" for method in methods)


def test_every_route_is_walked():
    assert {*served(build_api()), *(f"GET {path}" for path in PROBES)} == {*CASES, METRICS}


@pytest.fixture(scope="module")
def server(process_engine, tmp_path_factory):
    with shared(tmp_path_factory.mktemp("tenants"), table("acme") + table("zeta")) as server:
        yield server


@pytest.fixture(scope="module")
def owned(server):
    """Each tenant's things, and the key of its sandbox."""

    def make(tenant):
        def ask(*request):
            return server.ask(tenant, *request).raise_for_status().json()

        task, name, label = (f"{tenant}s-{what}" for what in ("task", "name", "label"))
        confirmed, pending = f"{tenant}s-first-request", f"{tenant}s-second-request"
        body = {"task_id": task, "labels": {"of": label}}
        first = ask("PUT", f"/v1/allocations/{confirmed}/tagged", body)
        path = f"/v1/sandboxes/{first['sandbox_id']}"
        server.ask(tenant, "POST", f"{path}/confirm").raise_for_status()
        saved = ask("POST", f"{path}/checkpoints", {})["checkpoint_id"]
        second = ask("PUT", f"/v1/allocations/{pending}/tagged", {"task_id": "", "name": name})
        things = Things(first["sandbox_id"], saved, task, name, label, pending, second["task_id"])
        return things, first["key"]

    return {tenant: make(tenant) for tenant in ("acme", "zeta", "plain")}


@pytest.fixture(params=["zeta on acme", "plain on acme", "acme on plain"])
def parties(request, server, owned):
    """Afterwards the owner's sandboxes must be as they were."""
    caller, owner = request.param.split(" on ")
    tenant = "" if owner == "plain" else owner
    with server.operator() as operator:

        def state():
            records = [r for r in operator._backend.ledger.live() if r.tags.tenant == tenant]
            return [(record, operator._backend.engine.status(record)) for record in records]

        before = state()
        assert len(before) == 2
        yield caller, owner, [record.id for record, _ in before]
        assert state() == before


def test_anothers_things_get_the_reply_of_things_that_do_not_exist(server, owned, parties):
    caller, owner, their_ids = parties
    mine, theirs = owned[caller][0], owned[owner][0]

    def reply(line, case, things):
        values = things._asdict() | {"mine": mine.sandbox_id, "my_checkpoint": mine.checkpoint_id}

        def filled(text):
            return re.sub(r"\{(\w+)\}", lambda found: values[found[1]], text)

        method, path = line.replace(THEIRS, case.on).split()
        body = json.loads(filled(json.dumps(case.body)))
        got = server.ask(caller, method, filled(path + case.query), body)
        asked = f"{got.url} {body}"
        unasked = [one for one in (*theirs, *their_ids) if one in got.text and one not in asked]
        assert (got.status_code, unasked) == (case.status, []), (line, got.text)
        text = got.text.replace(things.checkpoint_id, "?").replace(things.sandbox_id, "?")
        return text, got.headers.keys()

    for line, cases in CASES.items():
        for case in cases:
            earlier = len(server.audit())
            assert reply(line, case, theirs) == reply(line, case, NOBODYS), line
            is_change = "GET" not in line and not any(part in line for part in CHANGE_NOTHING)
            audited = [tenant or "plain" for tenant, *_ in server.audit()[earlier:]]
            assert audited == [caller] * 2 * is_change, line
    assert "hunter2" not in server.log.read_text()


@pytest.mark.parametrize("parties", ["zeta on acme"], indirect=True)
def test_no_traffic_reaches_anothers_sandbox(server, owned, parties):
    caller, owner, _ = parties
    (theirs, their_key), my_key = owned[owner], owned[caller][1]
    assert {routes.greet, aio.upload} <= set(DECLARED.values())
    for method, path in map(str.split, DECLARED):
        for headers in ({}, {wire.KEY_HEADER: my_key, wire.HOST_HEADER: "relayed"}):
            real, unknown = (
                server.ask(caller, method, f"/sandboxes/{things.sandbox_id}{path}", {}, headers)
                for things in (theirs, NOBODYS)
            )
            assert (real.status_code, real.text) == (401, unknown.text), path
    path = f"/sandboxes/{theirs.sandbox_id}{routes.greet.path}"
    assert server.ask(owner, "GET", path, None, {wire.KEY_HEADER: their_key}).status_code == 200


def test_only_a_plain_token_gets_the_metrics_of_requests_and_they_name_nobody(server, owned):
    for caller in ("zeta", "stranger"):
        text = server.ask(caller, *METRICS.split()).raise_for_status().text
        assert ("process_cpu" in text, "noeta_sandbox_request" in text) == (True, False)
    text = server.ask("plain", *METRICS.split()).text
    assert ('operation="allocate"' in text, "acme" in text, "sb-" in text) == (True, False, False)
