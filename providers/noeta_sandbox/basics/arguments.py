"""Naming a wrong argument at the door, by the annotations of the public methods.

Only an argument's own kind is judged, and generously: what a method can use must pass.
"""

import dataclasses
import functools
import inspect
import io
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, TypeVar, cast

from noeta_sandbox.basics.text import is_unicode
from noeta_sandbox.errors import ConfigError

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
ClassT = TypeVar("ClassT", bound=type)

_BYTES = (bytes, bytearray, memoryview)
_SERIES = (Iterable, Sequence)
#: What each annotation admits, and its name in an error.
_KINDS: dict[Any, tuple[Any, str]] = {
    str: (str, "text"),
    bytes: (_BYTES, "bytes"),
    bool: ((int, types.NoneType), "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    types.NoneType: (types.NoneType, "None"),
    os.PathLike: (os.PathLike, "a path"),
    Mapping: (Mapping, "a dict"),
    Callable: (Callable, "a function"),
}


def checked(function: FunctionT) -> FunctionT:
    """None, or an empty value for an option that is off, stands for the default if it must."""
    parameters = inspect.signature(function).parameters
    by_position = [p for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    # What passes by its class alone, worked out once: nearly every value of a call is such.
    plain = {
        name: tuple(_KINDS[kind][0] for kind, _ in _choices(parameter.annotation) if kind in _KINDS)
        for name, parameter in parameters.items()
        if not name.endswith("_id")
    }

    def vetted(parameter: inspect.Parameter, value: object) -> object:
        if isinstance(value, plain.get(parameter.name, ())):
            return value
        is_off = isinstance(value, str | bool | tuple | list) and not (value or parameter.default)
        if is_off or (value is None and parameter.default is not parameter.empty):
            return value if _fits(value, parameter.annotation) else parameter.default
        require(value, parameter.annotation, f"`{parameter.name}` of {function.__name__}()")
        if parameter.name.endswith("_id") and not is_unicode(str(value)):
            raise ConfigError(f"`{parameter.name}` is {value!r}, which is not UTF-8. Change it.")
        return value

    @functools.wraps(function)
    def checking(*given: Any, **named: Any) -> Any:
        for name in named.keys() & parameters.keys():
            named[name] = vetted(parameters[name], named[name])
        return function(*map(vetted, by_position, given), *given[len(by_position) :], **named)

    return cast(FunctionT, checking)


def checked_methods(kind: ClassT) -> ClassT:
    for name, member in list(vars(kind).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(kind, name, checked(member))
    return kind


def require(value: object, annotation: Any, what: str) -> None:
    """The value itself is not shown, since it may be a secret."""
    if not _fits(value, annotation):
        wanted = " or ".join(dict.fromkeys(map(_name, _choices(annotation))))
        found = "None" if value is None else type(value).__name__
        its_id = next((name for name in ("sandbox_id", "id") if hasattr(value, name)), None)
        hint = f" Give its `{its_id}`." if its_id and _fits("", annotation) else ""
        raise ConfigError(f"{what} must be {wanted}, not {found}.{hint}")


@functools.cache
def _choices(annotation: Any) -> tuple[tuple[Any, Any], ...]:
    """Each member of a union: its kind, and that of its items if that is worth checking."""
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    return tuple(
        (
            typing.get_origin(one) or one,
            next(filter(dataclasses.is_dataclass, typing.get_args(one)), None),
        )
        for one in (typing.get_args(annotation) if is_union else [annotation])
    )


def _fits(value: object, annotation: Any) -> bool:
    return any(_is(value, kind, item) for kind, item in _choices(annotation))


def _is(value: object, kind: Any, item: Any) -> bool:
    if kind in _KINDS:
        return isinstance(value, _KINDS[kind][0])
    if kind is IO:
        return hasattr(value, "read") and not isinstance(value, io.TextIOBase)
    if kind in _SERIES:
        if item and isinstance(value, Sequence) and not all(isinstance(one, item) for one in value):
            return False
        return isinstance(value, Iterable) and not isinstance(value, (str, io.TextIOBase, *_BYTES))
    return isinstance(value, kind) if dataclasses.is_dataclass(kind) else True  # type: ignore[arg-type]


def _name(choice: tuple[Any, Any]) -> str:
    kind, item = choice
    if kind in _SERIES:
        return f"a list of {item.__name__}" if item else "a list"
    return "a binary file" if kind is IO else _KINDS.get(kind, (kind, f"a {kind.__name__}"))[1]
