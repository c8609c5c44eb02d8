"""The API reference and the page of errors, against the code."""

import re

import noeta_sandbox
from noeta_sandbox import SandboxError, errors
from scripts import api_reference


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
