"""What declaring a route gives: a typed request for the host, and a check for the daemon."""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

#: Every route, by "METHOD /path".
DECLARED: dict[str, "Route[..., Any]"] = {}


class Frames(Generic[R]):
    """A streamed reply, whose last frame holds an `R`."""


class Route(Generic[P, R]):
    def __init__(self, line: str, signature: Callable[P, R], mutates: bool, in_body: bool) -> None:
        self.line, self.mutates, self.in_body = line, mutates, in_body
        self.method, self.path = line.split()
        self.arguments = signature.__annotations__
        self.optional = signature.__kwdefaults__ or ()
        self.reply = self.arguments.pop("return")
        if DECLARED.setdefault(line, self) is not self:
            raise ValueError(f"{line} is declared twice")

    def __call__(self, *_: P.args, **arguments: P.kwargs) -> "Request[R]":
        return Request(self, arguments)


class Request(Generic[R]):
    def __init__(self, route: Route[..., R], arguments: dict[str, Any]) -> None:
        self.route, self.arguments = route, arguments


def route(
    line: str, *, mutates: bool, in_body: bool = False
) -> Callable[[Callable[P, R]], Route[P, R]]:
    """Declares a route by a signature: its arguments, all by keyword, and its reply.

    It `mutates` if running it twice could differ from running it once; it then runs at most once.
    The arguments travel in a header, which leaves the body free for bytes, unless `in_body`.
    """
    return lambda signature: Route(line, signature, mutates, in_body)
