"""Making the async twin of a blocking class, with the same signatures and docstrings."""

import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from noeta_sandbox.basics import bridge
from noeta_sandbox.basics.waiting import Workers, aside

P = ParamSpec("P")
T = TypeVar("T")
BlockingT = TypeVar("BlockingT")

_END: Any = object()
# Apart from all other work, since a new block may wait for the room that an open one holds.
_openers = Workers(16)


class Twin(Generic[BlockingT]):
    def __init__(self, blocking: BlockingT) -> None:
        self._blocking = blocking


def awaited(
    method: Callable[Concatenate[BlockingT, P], T], *, on_thread: bool = False
) -> Callable[Concatenate[Twin[BlockingT], P], Coroutine[Any, Any, T]]:
    """`on_thread` is for a method that waits for something other than a link."""

    @functools.wraps(method)
    async def twin(self: Twin[BlockingT], /, *given: P.args, **named: P.kwargs) -> T:
        work = functools.partial(method, self._blocking, *given, **named)
        return await bridge.call(functools.partial(aside, work) if on_thread else work)

    return twin


def iterated(
    method: Callable[Concatenate[BlockingT, P], Iterator[T]],
) -> Callable[Concatenate[Twin[BlockingT], P], AsyncGenerator[T, None]]:
    """For a generator."""

    @functools.wraps(method)
    async def twin(
        self: Twin[BlockingT], /, *given: P.args, **named: P.kwargs
    ) -> AsyncGenerator[T, None]:
        items = cast(Generator[T, None, None], method(self._blocking, *given, **named))
        try:
            while (item := await bridge.call(lambda: next(items, _END))) is not _END:
                yield item
        finally:
            await bridge.call(items.close)

    return twin


@contextlib.asynccontextmanager
async def entered(block: contextlib.AbstractContextManager[T]) -> AsyncIterator[T]:
    """Runs the ends of a `with` block on threads. Once it has begun, it is sure to be ended."""
    stack = contextlib.ExitStack()
    try:
        yield await bridge.call(lambda: aside(lambda: stack.enter_context(block), workers=_openers))
    finally:
        await bridge.call(lambda: aside(stack.close, needed=True))
