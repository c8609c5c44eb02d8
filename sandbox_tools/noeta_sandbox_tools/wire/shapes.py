"""JSON that is checked against annotations. Each side checks so what the other sends."""

import binascii
import json
import re
import types
import typing
from collections.abc import Container, Mapping
from typing import Any


def encoded(document: object) -> bytes:
    """`bytes` become base64. A file name's surrogates become the JSON escapes for themselves."""
    return _ENCODER.encode(document).encode(errors="backslashreplace")


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, default=lambda data: binascii.b2a_base64(data, newline=False).decode()
)


def fields(
    document: Mapping[str, Any], shapes: Mapping[str, Any], optional: Container[str]
) -> dict[str, Any]:
    """Drops an unknown field, which a newer release may have added. Null counts as left out."""
    return {
        name: conform(document.get(name), shape, name)
        for name, shape in shapes.items()
        if name not in optional or document.get(name) is not None
    }


def conform(value: Any, shape: Any, name: str = "document") -> Any:
    """The value as that type, or a `ValueError`. `Annotated` gives a string's pattern."""
    if type(value) is shape or shape is Any:
        return value
    if type(value) is dict and typing.is_typeddict(shape):
        return fields(value, shape.__annotations__, shape.__optional_keys__)
    kind, inner = typing.get_origin(shape) or shape, typing.get_args(shape)
    match value:
        case None if types.NoneType in inner and kind in (types.UnionType, typing.Union):
            return None
        case _ if kind in (types.UnionType, typing.Union, typing.NotRequired):
            return conform(value, inner[0], name)
        case int() if kind in (bool, int, float):
            return kind(value)
        case str() if kind is bytes:
            return binascii.a2b_base64(value)
        case str() if kind is typing.Literal and value in inner:
            return value
        case str() if kind is typing.Annotated and re.fullmatch(inner[1], value):
            return value
        case list() if kind is list:
            return [conform(item, inner[0], name) for item in value]
        case list() if kind is tuple and len(value) == len(inner):
            return tuple(conform(*pair, name) for pair in zip(value, inner, strict=True))
        case dict() if kind is dict:
            return {key: conform(item, inner[1], name) for key, item in value.items()}
    raise ValueError(f"'{name}' must be a {shape.__name__ if type(shape) is type else shape}")
