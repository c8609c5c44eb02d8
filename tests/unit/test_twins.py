"""`AsyncSandbox` has all that `Sandbox` has, for a program and for a type checker."""

import inspect
import types
from unittest import mock

import pytest
from noeta.sdk import SandboxHandle

from noeta_sandbox import AsyncSandbox, DockerProvider, Sandbox
from noeta_sandbox.api.access import Access


def public(thing):
    return {name: getattr(thing, name) for name in dir(thing) if not name.startswith("_")}


def compare(blocking, twin):
    """Returns the names of the methods, those of its parts included."""
    assert public(twin).keys() == public(blocking).keys()
    names = []
    for name, ours in public(blocking).items():
        theirs = getattr(twin, name)
        if inspect.ismethod(ours):
            streams = inspect.isgeneratorfunction(inspect.unwrap(ours))
            is_async = inspect.isasyncgenfunction if streams else inspect.iscoroutinefunction
            assert is_async(theirs) or hasattr(theirs(), "__aenter__")
            assert inspect.unwrap(theirs) is inspect.unwrap(ours), name
            assert theirs.__doc__ == ours.__doc__
            names.append(name)
        elif theirs != ours:
            names += [f"{name}.{method}" for method in compare(ours, theirs)]
    return names


@pytest.fixture
def handle(monkeypatch):
    access = types.SimpleNamespace(link=None, provider=mock.Mock(), max_archive_size=0)
    monkeypatch.setattr(Access, "of", lambda _: access)
    return SandboxHandle("http://sandbox", "sb-1", None)


def test_every_method_has_its_twin(handle):
    names = compare(Sandbox(handle), AsyncSandbox(handle))
    assert {"run", "url", "files.stream", "jobs.wait", "browser.click"} < set(names)


def test_a_method_without_a_twin_is_noticed(handle, monkeypatch):
    monkeypatch.setattr(type(Sandbox(handle).jobs), "new", lambda self: None, raising=False)
    with pytest.raises(AssertionError):
        compare(Sandbox(handle), AsyncSandbox(handle))


def test_both_blocks_take_the_same_arguments():
    twin, blocking = DockerProvider.async_sandbox, DockerProvider.sandbox
    assert inspect.signature(twin).parameters == inspect.signature(blocking).parameters
    assert "async with" in twin.__doc__
