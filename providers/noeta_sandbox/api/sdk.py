"""All that we use of the SDK beyond `noeta.sdk`. An upgrade that moves it breaks only this file."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any, NoReturn

from noeta.agent.spec import ToolRef
from noeta.builtins.browser.impl import build_browser_session_pack
from noeta.builtins.fs.impl import build_fs_session_pack
from noeta.client.parts import builtin_tool_classes
from noeta.core import _decision_handlers, engine
from noeta.core._decision_handlers import put_messages
from noeta.core.fold import fold
from noeta.execution.session_pack import PackContribution, SessionBuildContext
from noeta.protocols.wake import HumanResponseReceived, TimerFired
from noeta.runtime import worker
from noeta.runtime.env import scrub_env
from noeta.runtime.exec_env import ExclusiveCreateExists, ExclusiveCreateFailed, TreeSnapshot
from noeta.runtime.subproc import RunOutcome
from noeta.sdk import (
    NEXT_GOAL_WAKE_HANDLE,
    Client,
    ContentRef,
    DriveOutcome,
    EventEnvelope,
    Message,
    NotForkableError,
    SandboxHandle,
    TaskSuspendedPayload,
    TextBlock,
)

from noeta_sandbox.errors import ConfigError

__all__ = [
    "ExclusiveCreateExists",
    "ExclusiveCreateFailed",
    "PackContribution",
    "Proxy",
    "RunOutcome",
    "SessionBuildContext",
    "TimerFired",
    "ToolRef",
    "TreeSnapshot",
    "adopt",
    "after_each_spill",
    "allocate",
    "before_each_recovery",
    "before_each_turn",
    "bind",
    "build_browser_session_pack",
    "build_fs_session_pack",
    "builtin_tool_classes",
    "fall_back_on_recorded_sandbox",
    "fork_into",
    "fork_point",
    "last_kept",
    "outcome_of",
    "ref_in_state",
    "rewind_conversation",
    "rewind_in_sandbox",
    "scrub_env",
    "tell_model",
    "with_image_resolver",
]

# Each private method that we steer, and the names that it must still use.
_REWIND_USES = {
    "rewind": {"_host", "_rewind_keep_through", "_restore_files"},
    "_restore_files": {"workspace_dir_for"},
}
_FORK_USES = {"fork": {"_host", "resolve_engine", "_host_binding"}}
_TURN_USES = {
    "seed_send_goal": {"_require_human_suspend"},
    "seed_deliver_event": {"_require_external_suspend"},
}


class Proxy:
    def __init__(self, inner: object, **overrides: object) -> None:
        self._inner = inner
        vars(self).update(overrides)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def rewind_in_sandbox(
    client: Client, task_id: str, bindings: list[EventEnvelope], moved_at: int, **arguments: Any
) -> DriveOutcome:
    """The SDK's own rewind, on a copy of its driver that knows no files but the last sandbox's.

    Edits up to the seq `moved_at` were made in another, and are not undone.
    """
    driver = copy.copy(_driver_of(client, _REWIND_USES))
    host, boundary = _private(driver, "_host"), _private(driver, "_rewind_keep_through")
    resolve, undo = _private(host, "exec_env_for_ref"), driver._restore_files
    if _private(host, "_sandbox") is None:
        raise ConfigError(
            f"Task {task_id} ran in a sandbox, and this Client has no sandbox provider, so it "
            "would undo the task's edits on this machine. Nothing was rewound. Use "
            "sandboxed_client, or set HostConfig.sandbox_provider."
        )
    # The SDK would go back to before the binding, and so forget that there is a sandbox.
    earliest = bindings[0].seq if bindings[0].task_id == task_id else 0
    driver._rewind_keep_through = lambda *found: max(boundary(*found), earliest)
    driver._restore_files = lambda on, log, seq, state: undo(on, log, max(seq, moved_at), state)
    driver._host = Proxy(
        host,
        exec_env_for_ref=lambda _: resolve(bindings[-1].payload.exec_env_ref),
        workspace_dir_for=lambda _: _refuse_this_sdk("exec_env_for_ref"),
    )
    outcome: DriveOutcome = driver.rewind(task_id, **arguments)
    return outcome


def last_kept(client: Client, task_id: str, events: list[EventEnvelope], message_seq: int) -> int:
    """The last event that stays in a rewind to a message, or to before an earlier rewind."""
    if any(event.seq == message_seq and event.type == "TaskRewound" for event in events):
        return message_seq - 1
    boundary = _private(_private(client, "_driver"), "_rewind_keep_through")
    kept: int = boundary(task_id, events, message_seq)
    if any(event.type == "TaskWoken" and event.seq == kept + 1 for event in events):
        return kept
    # The opening turn. The SDK would go back to before the task had a sandbox or a model.
    return next(event.seq for event in events if event.type == "MessagesAppended") - 1


def rewind_conversation(client: Client, task_id: str, kept: int) -> EventEnvelope:
    """The SDK's rewind without its undo of Write and Edit. Returns the event that it stored."""
    driver = copy.copy(_driver_of(client, _REWIND_USES))
    log, stored = driver._host.event_log, []
    events = [event for event in log.read(task_id) if event.seq <= kept]
    if not any(event.type in ("TaskStarted", "TaskForked") for event in events):
        # Only read, never stored: it makes a task that has not begun wait for a goal.
        waiting = TaskSuspendedPayload("rewound", HumanResponseReceived(NEXT_GOAL_WAKE_HANDLE))
        events.append(dataclasses.replace(events[-1], type="TaskSuspended", payload=waiting))

    def system_emit(**event: Any) -> None:
        stored.append(log.system_emit(**event))

    driver._rewind_keep_through = lambda *_: kept
    driver._restore_files = lambda *_: None
    driver._host = Proxy(
        driver._host, event_log=Proxy(log, read=lambda *_, **__: events, system_emit=system_emit)
    )
    driver._outcome = lambda _: None
    driver.rewind(task_id, message_seq=kept)
    rewind: EventEnvelope = stored[0]
    return rewind


def outcome_of(client: Client, task_id: str) -> DriveOutcome:
    outcome: DriveOutcome = _private(_private(client, "_driver"), "_outcome")(task_id)
    return outcome


def fall_back_on_recorded_sandbox(client: Client, recorded: Callable[[str], str | None]) -> None:
    """For a task whose state names no sandbox, `client` runs it in the one that `recorded` does."""
    host = _private(client, "_host")
    in_state = _private(host, "_bound_exec_env_ref_for")
    host._bound_exec_env_ref_for = lambda task: in_state(task) or recorded(task.task_id)


def fork_point(client: Client, task_id: str, events: list[EventEnvelope], message_seq: int) -> int:
    """The last event that a fork at a message inherits. Refuses as the SDK does."""
    if not _private(_private(client, "_driver"), "_is_user_message_seq")(events, message_seq):
        reason = f"seq {message_seq} is not a user message on this stream"
        raise NotForkableError(task_id=task_id, reason=reason)
    if not any(event.type == "TaskWoken" and event.seq < message_seq for event in events):
        reason = "the opening message has no prior turn to branch from"
        raise NotForkableError(task_id=task_id, reason=reason)
    return last_kept(client, task_id, events, message_seq)


def fork_into(
    client: Client, task_id: str, binding: Any, fork_id: str | None = None, **arguments: Any
) -> tuple[DriveOutcome, bool]:
    """The SDK's own fork, born with the payload `binding`. True if the fork point had another."""
    driver = copy.copy(_driver_of(client, _FORK_USES))
    host, ref, former = driver._host, binding.exec_env_ref, []

    def resolve_engine(state: Any) -> Any:
        former.append(state.governance.exec_env_ref)
        state.governance.exec_env_ref = ref  # the SDK goes on to store it as the fork's state
        engine = host.resolve_engine(state)
        return Proxy(engine, create_task=functools.partial(engine.create_task, task_id=fork_id))

    driver._host = Proxy(host, resolve_engine=resolve_engine)
    driver._host_binding = lambda _: binding
    return driver.fork(task_id, **arguments), former != [ref]


def before_each_turn(client: Client, prepare: Callable[[str, bool], None]) -> None:
    """Calls `prepare` with a task that is about to be woken, and whether by a goal.

    The task does wait for what it is given, and nothing of the turn is stored yet.
    """
    driver = _driver_of(client, _TURN_USES)

    def prepared(require: Callable[[str, str], Any], task_id: str, awaited: str) -> Any:
        require(task_id, awaited)
        prepare(task_id, awaited == NEXT_GOAL_WAKE_HANDLE)
        return require(task_id, awaited)

    for name in ("_require_human_suspend", "_require_external_suspend"):
        setattr(driver, name, functools.partial(prepared, getattr(driver, name)))


class _SpillFolder:
    """Stands in for the folder, which is all that the SDK's spiller is told of its client."""

    def __init__(self, path: str, then: Callable[[str, str, str], str | None]) -> None:
        self.path, self.then = path, then

    def __fspath__(self) -> str:
        return self.path


def after_each_spill(client: Client, then: Callable[[str, str, str], str | None]) -> None:
    """`then` gets the task, the saved file and its text, and returns the path for the model."""
    host = _private(client, "_host")
    folder = os.fspath(_private(host, "tool_output_spill_dir"))
    _wrap_spiller()
    host.tool_output_spill_dir = _SpillFolder(folder, then)


@functools.cache
def _wrap_spiller() -> None:
    plain = _private(_decision_handlers, "tool_output_spiller")

    def spiller(folder: object, task_id: str) -> Any:
        save = plain(folder, task_id)
        if not isinstance(folder, _SpillFolder):
            return save
        return lambda call, text: (saved := save(call, text)) and folder.then(task_id, saved, text)

    for module in (_decision_handlers, engine):
        vars(module)["tool_output_spiller"] = spiller


#: Gets the events of a step that was cut short. Returns, by call id, what the model should be told.
Recovery = Callable[[Sequence[EventEnvelope]], dict[str, str]]
_outcomes: ContextVar[dict[str, str]] = ContextVar("noeta_sandbox_outcomes")


def before_each_recovery(client: Client, recover: Recovery) -> None:
    """`recover` runs when a worker of `client` takes up such a step, before the SDK writes or runs
    anything. The SDK has no event there, and a fixed text for a call without a result.
    """
    _wrap_recovery()
    _private(client, "_host").noeta_sandbox_recovery = recover


@functools.cache
def _wrap_recovery() -> None:
    names = ("_recover_interrupted_attempt", "plan_batch_completion", "_park_notice")
    recover, plan, park = (_private(worker, name) for name in names)

    def recovering(host: Any, lease: Any, on: Any, events: Any, attempt: Any, **rest: Any) -> Any:
        ours = getattr(host, "noeta_sandbox_recovery", None)
        token = _outcomes.set(ours(attempt.tail) if ours else {})
        try:
            return recover(host, lease, on, events, attempt, **rest)
        finally:
            _outcomes.reset(token)

    def planning(*given: Any, **named: Any) -> Any:
        planned, told = plan(*given, **named), _outcomes.get({})
        answered = tuple(
            dataclasses.replace(block, error=told.pop(block.call_id, block.error))
            for block in planned.answered
        )
        return dataclasses.replace(planned, answered=answered)

    def parking(*given: Any, **named: Any) -> str:
        return " ".join([park(*given, **named), *_outcomes.get({}).values()])

    vars(worker).update(zip(names, (recovering, planning, parking), strict=True))


def ref_in_state(client: Client, task_id: str) -> str | None:
    host = _private(client, "_host")
    return fold(host.event_log, host.content_store, task_id).governance.exec_env_ref


def allocate(client: Client, binding: EventEnvelope) -> str:
    """The ref of a sandbox like `start`'s, which the client announces and releases as its own."""
    manager = _private(_private(client, "_host"), "_sandbox")
    return str(manager.allocate(binding.task_id, host_workspace=binding.payload.workspace_dir))


def adopt(client: Client, task_id: str, make: Callable[[], SandboxHandle]) -> str:
    """As `allocate`, for the sandbox that `make` makes."""
    manager = copy.copy(_private(_private(client, "_host"), "_sandbox"))  # it shares the tables
    manager._provider = Proxy(_private(manager, "_provider"), allocate=lambda *_: make())
    return str(manager.allocate(task_id))


def bind(client: Client, former: EventEnvelope, ref: str, *, once: str) -> str:
    """Of all calls for a task with the same `once`, the first counts. Returns that one's ref."""
    payload = dataclasses.replace(former.payload, exec_env_ref=ref)
    return str(_append(client, former, "TaskHostBound", payload, once).payload.exec_env_ref)


def tell_model(client: Client, after: EventEnvelope, text: str, *, once: str) -> None:
    """Adds a message of the host's to the conversation of `after`, which must be between turns."""
    message = Message(role="user", content=[TextBlock(text)], origin="system")
    payload = put_messages(_private(client, "_host").content_store, [message])
    _append(client, after, "MessagesAppended", payload, once)


def with_image_resolver(provider: object, resolver: Callable[[ContentRef], bytes]) -> object:
    """A model provider that lacks one is copied, since it may serve clients with other stores."""
    if getattr(provider, "_image_resolver", resolver) is not None:
        return provider
    seeing: Any = copy.copy(provider)
    seeing._image_resolver = resolver
    return seeing


def _append(client: Client, after: EventEnvelope, kind: str, payload: object, once: str) -> Any:
    return _private(client, "_host").event_log.system_emit(
        task_id=after.task_id,
        type=kind,
        payload=payload,
        actor="noeta-sandbox",
        origin="system",
        trace_id=after.trace_id,
        idempotency_key=f"noeta-sandbox {kind} {once}",
    )


def _driver_of(client: Client, uses: dict[str, set[str]]) -> Any:
    driver = _private(client, "_driver")
    for method, names in uses.items():
        if missing := names - set(_private(driver, method).__code__.co_names):
            _refuse_this_sdk(min(missing))
    return driver


def _private(owner: object, name: str) -> Any:
    return getattr(owner, name) if hasattr(owner, name) else _refuse_this_sdk(name)


def _refuse_this_sdk(name: str) -> NoReturn:
    raise ConfigError(
        f"noeta-sdk {version('noeta-sdk')} has changed `{name}`, which noeta-sandbox needs to keep "
        "a task in its sandbox, and away from this machine's files. Upgrade noeta-sandbox, or "
        "install noeta-sdk==0.6.42."
    )
