"""A sandbox as MCP tools. Their docstrings are what the client's model reads."""

import functools
import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import Annotated, Any

import anyio
import anyio.to_thread
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from noeta_sandbox.api.access import Access
from noeta_sandbox.api.sandbox import Sandbox
from noeta_sandbox.calls import runs
from noeta_sandbox.cli.common import describe
from noeta_sandbox.cli.editing import replace_once
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.integrations.noeta.browser_tools import BrowserTools

# Replies go into a model's context.
_MAX_BYTES = 50_000
_MAX_ENTRIES = 1000
_INSTRUCTIONS = (
    "A Linux sandbox with bash, files and a browser. Relative paths start at /workspace. "
    "The browser is inside the sandbox, so localhost is the sandbox."
)


class Tools:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._running: set[runs.Run] = set()
        # One for all files, since links give a file any number of names.
        self._writing = threading.Lock()

    def server(self, browser_tools: Sequence[str] = ()) -> MCPServer:
        server = MCPServer(
            "noeta-sandbox",
            instructions=_INSTRUCTIONS,
            version=version("noeta-sandbox"),
            log_level="WARNING",
        )
        for cancellable in (self.shell, self.write_file, self.edit_file):
            server.tool(structured_output=False)(cancellable)
        usual: Sequence[Callable[..., object]] = (
            *(self.read_file, self.list_files),
            *(self.browser_navigate, self.browser_click, self.browser_type),
            *(self.browser_extract, self.browser_screenshot),
        )
        further = BrowserTools(self._sandbox.browser, self._sandbox.files)
        chosen = (getattr(further, name) for name in browser_tools)
        # By name, so that the further browser_click replaces the usual one.
        for tool in {tool.__name__: tool for tool in (*usual, *chosen)}.values():
            server.tool(structured_output=False)(_threaded(tool))
        return server

    def kill_commands(self) -> None:
        for run in list(self._running):
            run.kill()

    async def shell(self, command: str, timeout: Annotated[float, Field(gt=0)] = 120) -> str:
        """Run a bash script in /workspace, for at most `timeout` seconds.

        Each call is a new shell. Start a server with `command >log 2>&1 &`.
        """
        link = await _threaded(Access.of(self._sandbox.handle).link)()
        spec = await _threaded(runs.describe)(command, None, None, timeout)
        run = runs.Run(link, spec, _MAX_BYTES)
        self._running.add(run)
        try:
            result = await _threaded(run.complete)()
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(run.kill)
            raise
        finally:
            self._running.discard(run)
        parts = [_text(result.stdout)]
        if result.stderr:
            parts.append(f"[stderr]\n{_text(result.stderr)}")
        if result.stdout_truncated or result.stderr_truncated:
            parts.insert(0, f"[only the last {_MAX_BYTES} bytes of each stream]")
        ending = f"timed out after {timeout:g}s" if result.timed_out else None
        parts.append(f"[{ending or f'exit code {result.exit_code}'}]")
        return "\n".join(part.removesuffix("\n") for part in parts if part)

    def read_file(self, path: str, offset: Annotated[int, Field(ge=0)] = 0) -> str:
        """Read a text file, from the byte `offset`. A long file comes in parts."""
        content = self._sandbox.files.read(path, offset=offset, length=_MAX_BYTES + 1)
        if len(content) <= _MAX_BYTES:
            return _text(content)
        end = _MAX_BYTES
        while end > _MAX_BYTES - 3 and content[end] & 0xC0 == 0x80:  # inside a UTF-8 character
            end -= 1
        return f"{_text(content[:end])}\n[continues at offset {offset + end}]"

    async def write_file(self, path: str, content: str) -> str:
        """Create or replace a file, and the folders above it."""
        await self._in_turn(lambda: self._sandbox.files.write(path, content))
        return f"Wrote {path}."

    async def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace `old`, which must occur exactly once in the file, with `new`.

        Write line breaks as \\n. The file keeps its own line endings.
        """

        def edit() -> None:
            content = self._sandbox.files.read(path)
            try:
                edited = replace_once(content, old.encode(), new.encode())
            except ValueError as error:
                raise ToolError(f"{path} was not changed: {error}") from error
            self._sandbox.files.write(path, edited)

        await self._in_turn(edit)
        return f"Edited {path}."

    def list_files(self, path: str = ".") -> str:
        """List a folder. The names of folders end with a slash."""
        entries = self._sandbox.files.list(path)
        names = [
            _text(os.fsencode(each.name)) + "/" * each.is_dir for each in entries[:_MAX_ENTRIES]
        ]
        if len(entries) > _MAX_ENTRIES:
            names.append(f"[and {len(entries) - _MAX_ENTRIES} more]")
        return "\n".join(names) or "[empty]"

    def browser_navigate(self, url: str) -> str:
        """Open a URL in the sandbox's browser."""
        return self._sandbox.browser.navigate(url)

    def browser_click(self, index: int) -> str:
        """Click the element that browser_extract listed with this index."""
        return self._sandbox.browser.click(index)

    def browser_type(self, index: int, text: str, submit: bool = False) -> str:
        """Replace the text of the field with this index, and press Enter if `submit`."""
        return self._sandbox.browser.type(index, text, submit=submit)

    def browser_extract(self) -> str:
        """Read the page as Markdown, with its interactive elements and their indexes."""
        return self._sandbox.browser.extract()

    def browser_screenshot(self) -> Image:
        """Take a picture of the page."""
        return Image(data=self._sandbox.browser.screenshot(), format="png")

    async def _in_turn(self, change: Callable[[], None]) -> None:
        """If it is cancelled, a change that has begun keeps its turn, and any other is dropped."""
        given_up = threading.Event()

        def take_turn() -> None:
            with self._writing:
                if not given_up.is_set():
                    change()

        try:
            await _threaded(take_turn)()
        finally:
            given_up.set()


def _threaded(work: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Cancellable, and with errors as `ToolError`s: the server hides the text of any other."""

    @functools.wraps(work)
    async def call(*arguments: Any, **named: Any) -> Any:
        bound = functools.partial(work, *arguments, **named)
        try:
            return await anyio.to_thread.run_sync(bound, abandon_on_cancel=True)
        except (SandboxError, OSError) as error:
            raise ToolError(describe(error)) from error

    return call


def _text(content: bytes) -> str:
    # A name or a file may not be UTF-8, and a reply must be.
    return content.decode(errors="replace")
