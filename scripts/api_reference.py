"""Writes docs/api.md from the docstrings of all that `noeta_sandbox` exports or hands out."""

import ast
import dataclasses
import functools
import inspect
import sys
import textwrap
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import noeta_sandbox

PAGE = Path(__file__).parents[1] / "docs/api.md"
_FIRST = (
    *("DockerProvider", "KubernetesProvider", "RemoteProvider", "Provider", "sandboxed_client"),
    *(
        "Sandbox",
        "AsyncSandbox",
        "Result",
        "FileInfo",
        "Job",
        "SandboxInfo",
        "Checkpoint",
        "Diff",
        "Difference",
        "Pulled",
        "Pushed",
        "Rewound",
    ),
)
_OPENING = """\
# API reference

Import these names from `noeta_sandbox`; one that is marked *not exported* is only handed to you.
[Settings](settings.md) explains the providers' keywords, and [Errors](errors.md) what they raise.
`make docs` writes this page from the docstrings.
"""


class Member(NamedTuple):
    name: str
    #: As the page shows it.
    signature: str
    doc: str
    #: The annotations that may lead to more classes.
    mentions: tuple[Any, ...] = ()


def surface() -> dict[Any, list[Member]]:
    """Each public class or function: first itself, then its members."""
    names = sorted(noeta_sandbox.__all__, key=lambda name: (*_FIRST, name).index(name))
    exported = [getattr(noeta_sandbox, name) for name in names]
    found: dict[Any, list[Member]] = {}

    def visit(thing: Any) -> None:
        found[thing] = [_itself(thing), *_members(thing, exported)]
        for member in found[thing]:
            for kind in _our_classes(member.mentions):
                if kind not in found and kind not in exported:
                    visit(kind)

    for thing in exported:
        visit(thing)
    return found


def page() -> str:
    everything = surface()
    # Errors have a page of their own.
    shown = {thing: members for thing, members in everything.items() if not _is_error(thing)}
    parts = [_OPENING, " ·\n".join(_link(thing) for thing in shown) + "\n"]
    for thing, (itself, *members) in shown.items():
        parts.append(f"## {itself.name}\n")
        if itself.name not in noeta_sandbox.__all__:
            parts.append("*Not exported.*\n")
        if itself.signature:
            parts.append(f"```text\n{itself.signature}\n```\n")
        parts.append(f"{itself.doc}\n")
        if bases := [base for base in getattr(thing, "__mro__", ())[1:] if base in shown]:
            parts.append(f"It has all that {_link(bases[0])} has.\n")
        for member in members:
            parts.append(f"- `{member.signature}`\n\n{textwrap.indent(member.doc, '  ')}\n")
    return "\n".join(parts)


def _itself(thing: Any) -> Member:
    name, doc = thing.__name__, inspect.cleandoc(thing.__doc__ or "")
    if inspect.isfunction(thing):
        return _function(name, thing, wide=True)
    if dataclasses.is_dataclass(thing):  # it makes up a docstring of its signature
        return Member(name, "", "" if doc.startswith(f"{name}(") else doc)
    # Users make only what is exported, and a provider only through a subclass.
    if name not in noeta_sandbox.__all__ or name == "Provider" or _is_error(thing):
        return Member(name, "", doc)
    made = _function(name, thing.__init__, wide=True)
    return made._replace(signature=made.signature.removesuffix(" -> None"), doc=doc)


def _members(kind: Any, exported: list[Any]) -> list[Member]:
    """Without those that an exported base class shows."""
    if not inspect.isclass(kind):
        return []
    inherited = {one for base in kind.__mro__[1:] if base in exported for one in base.__mro__}
    members: dict[str, Member] = {}
    for owner in reversed([one for one in kind.__mro__ if _is_ours(one) and one not in inherited]):
        members |= {member.name: member for member in _attributes(owner)}
        for name, value in vars(owner).items():
            if isinstance(value, property | functools.cached_property):
                getter = value.fget if isinstance(value, property) else value.func
                hint = typing.get_type_hints(getter)["return"]
                doc = inspect.cleandoc(value.__doc__ or "")
                members[name] = Member(name, f"{name}: {_spelled(hint)}", doc, (hint,))
            elif inspect.isroutine(value) and not name.startswith("_"):
                members[name] = _function(name, getattr(owner, name))
    hidden = {name for base in inherited for name in vars(base)}
    return [one for name, one in members.items() if name[0] != "_" and name not in hidden]


def _attributes(kind: type) -> Iterator[Member]:
    """Python keeps no attribute's docstring, so these are read from the source."""
    body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body
    made = next((node.body for node in body if getattr(node, "name", "") == "__init__"), [])
    scope = vars(sys.modules[kind.__module__])
    seen = set()
    for node, after in (*zip(body, [*body[1:], None]), *zip(made, [*made[1:], None])):  # noqa: B905
        if not isinstance(node, ast.Assign | ast.AnnAssign):
            continue
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        name = ast.unparse(target).removeprefix("self.")
        is_local = node in made and isinstance(target, ast.Name)
        if is_local or name in seen or name[0] == "_" or not name.isidentifier():
            continue
        seen.add(name)
        is_doc = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
        doc = inspect.cleandoc(after.value.value) if is_doc else ""
        if isinstance(node, ast.AnnAssign):
            hint = eval(ast.unparse(node.annotation), scope)
        elif isinstance(node.value, ast.Call) and name not in vars(kind):
            hint = scope.get(ast.unparse(node.value.func))
        else:
            hint = None
        yield Member(name, f"{name}: {_spelled(hint)}" if hint else name, doc, (hint,))


def _function(name: str, function: Any, *, wide: bool = False) -> Member:
    hints, listed, mentions = typing.get_type_hints(function), [], []
    for one in inspect.signature(function).parameters.values():
        if one.name == "self":
            continue
        hint = hints[one.name]
        if one.kind >= one.KEYWORD_ONLY and not any(text[0] == "*" for text in listed):
            listed += ["*"] * (one.kind is one.KEYWORD_ONLY or _is_unpacked(hint))
        if _is_unpacked(hint):
            keywords = typing.get_type_hints(typing.get_args(hint)[0])
            listed += [f"{key}: {_spelled(value)} = ..." for key, value in keywords.items()]
            continue
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        default = "" if one.default is one.empty else f" = {one.default!r}"
        listed.append(f"{stars}{one.name}: {_spelled(hint)}{default}")
        mentions.append(hint)
    inside = ", ".join(listed)
    if wide and len(inside) > 70:
        inside = "\n" + "".join(f"    {text},\n" for text in listed)
    return Member(
        name,
        _usage(function, f"{name}({inside})", hints["return"]),
        inspect.cleandoc(function.__doc__ or ""),
        (*mentions, hints["return"]),
    )


def _usage(function: Any, call: str, returned: Any) -> str:
    """By the outermost wrapper that says how it is used; the annotations are the innermost's."""
    inner = getattr(function, "__wrapped__", None)
    if inspect.iscoroutinefunction(function):
        return f"await {call} -> {_spelled(returned)}"
    if inspect.isasyncgenfunction(function):
        return f"async for {_spelled(typing.get_args(returned)[0])} in {call}"
    if function.__code__.co_filename.endswith("contextlib.py"):
        prefix = "async " * inspect.isasyncgenfunction(inner)
        given = typing.get_args(returned)[0].__name__
        return f"{prefix}with {call} as {given}"
    return _usage(inner, call, returned) if inner else f"{call} -> {_spelled(returned)}"


def _spelled(hint: Any) -> str:
    """The same under every version of Python, and without the modules' names."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return " | ".join(map(_spelled, arguments))
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    if origin:
        return f"{origin.__name__}[{', '.join(map(_spelled, arguments))}]"
    if isinstance(hint, list):
        return f"[{', '.join(map(_spelled, hint))}]"
    return {None: "None", type(None): "None", ...: "..."}.get(hint) or hint.__name__


def _our_classes(hints: Any) -> Iterator[type]:
    for hint in hints:
        if inspect.isclass(hint) and _is_ours(hint):
            yield hint
        yield from _our_classes(hint if isinstance(hint, list) else typing.get_args(hint))


def _is_unpacked(hint: Any) -> bool:
    return typing.get_origin(hint) is typing.Unpack


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("noeta_sandbox")


def _is_error(thing: Any) -> bool:
    return inspect.isclass(thing) and issubclass(thing, Exception)


def _link(thing: Any) -> str:
    return f"[`{thing.__name__}`](#{thing.__name__.lower()})"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
