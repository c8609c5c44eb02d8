"""The API reference and the page of errors, against the code."""

import re

import noeta_sandbox
from noeta_sandbox import SandboxError, errors
from noeta_sandbox.calls.files import Files
from noeta_sandbox.views import Change
from scripts import api_reference


def undocumented():
    return [
        f"{thing.__name__}.{member.name}"
        for thing, members in api_reference.surface().items()
        for member in members
        if not member.doc
    ]


def test_the_reference_is_current():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.page(), "Run `make docs`."


def test_every_public_name_and_member_has_a_docstring():
    assert undocumented() == []


def test_a_missing_docstring_is_found_also_in_what_is_only_handed_out(monkeypatch):
    monkeypatch.setattr(Files.read, "__doc__", None)
    monkeypatch.setattr(Change, "__doc__", "Change(path: str)")  # as a dataclass makes it up
    assert sorted(undocumented()) == ["Change.Change", "Files.read"]


def test_each_error_has_a_cause_and_a_remedy_and_names_its_bases():
    text = api_reference.PAGE.with_name("errors.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\| [^|]+ \| [^|]+ \|$", text, re.MULTILINE)
    kinds = [kind for kind in vars(errors).values() if SandboxError in getattr(kind, "__mro__", ())]
    # `Asleep` never reaches a user.
    public = {kind.__name__: kind for kind in kinds if kind is not errors.Asleep}

    assert public.keys() <= set(noeta_sandbox.__all__)
    assert {name: set(re.findall(r"\w+", bases)) for name, bases in rows} == {
        name: {base.__name__ for base in kind.__bases__} - {"SandboxError", "Exception"}
        for name, kind in public.items()
    }
