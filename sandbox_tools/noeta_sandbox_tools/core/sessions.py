"""Shell sessions. Each command is still a bash of its own, which saves what the next one needs."""

import asyncio
import errno
import io
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import files
from noeta_sandbox_tools.core.commands import Command
from noeta_sandbox_tools.core.output import Output
from noeta_sandbox_tools.wire.debug import ignoring

if TYPE_CHECKING:
    from noeta_sandbox_tools.core.sandbox import Core

MAX_SESSIONS = 32
_MAX_NAME = 100
_OUTPUT = 16 * 1024**2
# Linux drops the rest of a longer line that is typed at a terminal.
_MAX_LINE = 4095
# Given the file of the state, and the command. PATH is saved only once a command has changed it,
# so until then it follows the start-up files. Bash would take a terminal that it is started on
# for its own, and at its end hang up on background processes, so that comes as descriptor 3.
_PRELUDE = r"""_noeta_file=$1 _noeta_script=$2 _noeta_path=$PATH
_noeta_given=$(compgen -e); set --; [ -t 3 ] && exec <&3 3<&-
_noeta_save() ( set +eux; IFS=$'\n'; builtin printf %s "$PWD" >|"$_noeta_file.folder"; {
  for _noeta in $_noeta_given; do [ "${!_noeta+set}" ] || builtin echo "unset $_noeta"; done
  for _noeta in $(compgen -v); do case $_noeta in
    _|_noeta*|BASH|BASHOPTS|BASHPID|BASH_*|COMP_*|DIRSTACK|EPOCH*|EUID|FUNCNAME|GROUPS|HISTCMD) ;;
    IFS|LINENO|OPTIND|PIPESTATUS|PPID|PWD|RANDOM|SECONDS|SHELLOPTS|SHLVL|SRANDOM|UID) ;;
    PATH) [ "$PATH" = "$_noeta_path" ] || declare -p PATH ;;
    *) declare -p "$_noeta" ;;
  esac; done
  unset -f _noeta_save; shopt -p extglob; declare -f; alias -p; umask -p
} >|"$_noeta_file" )
. "$_noeta_file" 2>/dev/null; shopt -s expand_aliases
trap '{ _noeta_save || :; } 2>/dev/null' EXIT"""
# One line, so that errors give the command's own line numbers, and bash has read all of it before
# an open quote in the command can upset its parser.
_SCRIPT = (
    'eval "$3"; eval "$_noeta_script"; '
    "{ _noeta_code=$?; [[ $(trap -p EXIT) = *_noeta_save* ]] || _noeta_save; } 2>/dev/null; "
    "{ exit $_noeta_code; } 2>/dev/null"
)


class Session:
    def __init__(self, core: "Core", name: str, file: str) -> None:
        self._core, self.name, self._file = core, name, file
        self.created = self.used = time.time()
        #: Whether a caller has ever named it. Those that none has are given up first.
        self.is_wanted = False
        #: After so many seconds without output, a caller stops waiting.
        self.patience: float = 120
        self.script = ""
        self.command: Command | None = None
        self._keyboard: io.FileIO | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self.command and not self.command.finished.done())

    @property
    def folder(self) -> str:
        with ignoring(OSError), files.open_regular(f"{self._file}.folder") as file:
            return os.fsdecode(file.read(4096)) or wire.WORKSPACE
        return wire.WORKSPACE

    def move_to(self, folder: str) -> None:
        with files.open_regular(f"{self._file}.folder", "w") as file:
            file.write(os.fsencode(folder))

    def start(
        self, script: str, env: Mapping[str, str], timeout: float, *, with_input: bool
    ) -> Command:
        core, folder = self._core, self.folder
        cwd, notices = core.start_folder() if folder == wire.WORKSPACE else (folder, [])
        keyboard, terminal = _terminal() if with_input else (None, None)
        command = self.command = Command(
            core.processes,
            [core.bash, "-c", _SCRIPT, "bash", self._file, script, _PRELUDE],
            env={**env, "PWD": cwd},
            cwd=cwd,
            timeout=timeout,
            outputs=[Output(_OUTPUT, core.scratch)],
            extra=terminal,
            notices=notices + core.profile.take_notices(),
        )
        self.script, self._keyboard = script, keyboard

        def ended(_: object) -> None:
            if keyboard:
                keyboard.close()
            if cwd != folder and self.folder == cwd:  # it only stood in for the workspace
                with ignoring(OSError):
                    self.move_to(folder)

        command.finished.add_done_callback(ended)
        return command

    def type_in(self, data: bytes) -> None:
        if not (self.command and self.is_busy):
            raise ValueError("this session runs no command; start one with async_mode")
        if b"\x03" in data:
            self.command.kill(grace=2)
            return
        if not self._keyboard:
            raise ValueError("this command has no input; start it with async_mode or a timeout")
        if max(map(len, data.split(b"\n"))) > _MAX_LINE:
            raise ValueError(f"a line holds at most {_MAX_LINE} bytes; put more in a file")
        if (taken := self._keyboard.write(data) or 0) < len(data):
            raise ValueError(f"the command took only {taken} bytes; send the rest when it reads on")

    async def kill(self) -> None:
        if self.command:
            self.command.kill()
            await asyncio.shield(self.command.finished)

    def forget(self) -> None:
        for path in (self._file, f"{self._file}.folder"):
            with ignoring(OSError):
                os.unlink(path)


class Sessions:
    """They outlast a stop, or the next command would run in another folder without a word."""

    def __init__(self, core: "Core", folder: str) -> None:
        self._core, self._folder = core, folder
        self.by_name: dict[str, Session] = {}
        with ignoring(OSError):
            for entry in os.listdir(folder):
                with ignoring(ValueError):
                    if entry.endswith(".folder"):
                        self._add(bytes.fromhex(entry.removesuffix(".folder")).decode())

    def get(self, name: str) -> Session:
        if not (session := self.by_name.get(name)):
            raise ValueError(f"there is no session {name!r:.120}; see list_sessions")
        session.used, session.is_wanted = time.time(), True
        return session

    def open(self, name: str) -> Session:
        if name in self.by_name:
            return self.get(name)
        if len(name.encode()) > _MAX_NAME:
            raise ValueError(f"a session's id holds at most {_MAX_NAME} bytes")
        if len(self.by_name) >= MAX_SESSIONS:
            if not (idle := [one for one in self.by_name.values() if not one.is_busy]):
                raise OSError(errno.EAGAIN, f"all {MAX_SESSIONS} sessions are busy; kill one")
            self.by_name.pop(min(idle, key=lambda one: (one.is_wanted, one.used)).name).forget()
        session = self._add(name)
        with ignoring(OSError):  # on a full disk a command must still run, to make room
            os.makedirs(self._folder, exist_ok=True)
            session.move_to(wire.WORKSPACE)
        return session

    async def end(self, session: Session) -> None:
        await session.kill()
        self.by_name.pop(session.name, None)
        session.forget()

    def _add(self, name: str) -> Session:
        self.by_name[name] = Session(self._core, name, f"{self._folder}/{name.encode().hex()}")
        return self.by_name[name]


def _terminal() -> tuple[io.FileIO, io.FileIO]:
    """Not a pipe, which programs such as rg would take for the text to work on."""
    import termios

    ours, theirs = os.openpty()
    settings = termios.tcgetattr(theirs)
    settings[3] &= ~termios.ECHO  # nobody reads it
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    os.set_blocking(ours, False)
    return io.FileIO(ours, "w"), io.FileIO(theirs, "r+")
