"""Making the steps of a push in the sandbox, each only if its path is still as it was listed."""

import hashlib
import tarfile
from collections.abc import Iterator
from typing import NamedTuple

from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.basics.text import printable
from noeta_sandbox.calls.files import Files
from noeta_sandbox.errors import ProtocolError, SandboxError
from noeta_sandbox.workspaces.host import HostFolder
from noeta_sandbox.workspaces.listing import Lister
from noeta_sandbox.workspaces.model import ABSENT, Copy, Entry
from noeta_sandbox_tools.wire.archive import CHUNK
from noeta_sandbox_tools.wire.packing import Packer

_UNSTEADY = "it changed while it was read"
_LONGEST_FAULT = 200
# All content is there before this starts, so a program of the agent's has only the moment between
# a file's check and its rename in which to lose a write. Each step answers with one record.
_APPLY = r"""
cd -P -- "$1" && root=$PWD stage=$PWD/$2 || exit
# By the sandbox's clock, so that a build there finds them newer than what it has made.
find "$stage" -type f -exec touch -c {} + || exit
look() {
  if [ -L "$1" ]; then now=$(readlink -n -- "$1"; echo .); now="link ${now%.}"
  elif [ -d "$1" ]; then now='folder '
  elif [ -f "$1" ]; then now=$(sha256sum <"$1"); now="file ${now%% *}"
  elif [ -e "$1" ]; then now='special '
  else now='absent '; fi
}
take() {
  local at=$root/$1
  cd -P -- "${at%/*}" 2>/dev/null && [ "$PWD" = "${at%/*}" ] && look "$at" || now=
  if [ "$now" = 'folder ' ] && [ "$3" = folder ]; then :
  elif [ "$now" != "$2" ]; then printf edited
  elif [ "$3" = folder ]; then mkdir -- "$at"
  elif [ "$3" != absent ]; then mv -fT -- "$stage/$4" "$at"
  elif [ "$now" = 'folder ' ]; then rmdir -- "$at"
  else rm -f -- "$at"; fi 2>&1 || printf ' '
}
while IFS= read -rd '' path && IFS= read -rd '' old && read -rd '' new number; do
  [ -e "$stage/plan" ] || exit
  take "$path" "$old" "$new" "$number"
  printf '\0'
done <"$stage/plan"
"""


class Step(NamedTuple):
    path: str
    old: Entry
    new: Entry


class Courier:
    """Uses only calls that every release's daemon serves."""

    #: The fault of a step whose path has changed in the sandbox since it was listed.
    EDITED = "edited"

    def __init__(self, files: Files, lister: Lister) -> None:
        self._files, self._lister = files, lister

    def deliver(self, copy: Copy, steps: list[Step]) -> dict[Step, str]:
        """Each step's fault, which is empty if it was made."""
        try:
            return self._replace_file(copy, steps[0]) if copy.is_file else self._apply(copy, steps)
        except SandboxError:
            raise
        except OSError as error:
            raise SandboxError(
                f"Could not push to {copy.target}: {error}. The sandbox's user must be able to "
                "write there, and needs room for the files. Then push again."
            ) from error

    def clear(self, copy: Copy) -> None:
        if not copy.is_file:
            with ignoring(FileNotFoundError, NotADirectoryError, PermissionError):
                self._files.remove(copy.in_sandbox(copy.stage()), recursive=True)

    def _apply(self, copy: Copy, steps: list[Step]) -> dict[Step, str]:
        faults: dict[Step, str] = {}
        stage = copy.stage()
        self.clear(copy)
        self._files.unpack(lambda: filter(None, _tar(copy, steps, faults)), copy.in_sandbox(stage))
        done = self._lister.run(["bash", "-c", _APPLY, "push", copy.target, stage])
        self.clear(copy)
        sent, answers = [s for s in steps if s not in faults], done.stdout.split(b"\0")[:-1]
        if len(answers) != len(sent):
            complaint = printable(done.stderr.decode(errors="replace")).strip()
            raise ProtocolError(
                f"The push to {copy.target} was cut short ({complaint}). Push again."
            )
        return faults | {step: _fault(answer) for step, answer in zip(sent, answers, strict=True)}

    def _replace_file(self, copy: Copy, step: Step) -> dict[Step, str]:
        """A file that is mounted by itself has no folder of ours around it."""
        if step.new == ABSENT:
            self._files.remove(copy.target)
            return {step: ""}
        if step.new.kind != "file":
            return {step: "it is no longer a regular file"}
        faults: dict[Step, str] = {}

        def verified() -> Iterator[bytes]:
            yield from _content(copy, step, faults)
            if faults:  # `write` sends nothing before it has all
                raise BlockingIOError

        with ignoring(BlockingIOError):
            self._files.write(copy.target, verified(), mode=step.new.mode)
        return {step: ""} | faults


def _fault(answer: bytes) -> str:
    """A program's complaint ends in the reason."""
    reason = printable(answer.decode(errors="replace").strip().rpartition(": ")[2])
    return reason[:_LONGEST_FAULT] or "it could not be written" * bool(answer)


def _tar(copy: Copy, steps: list[Step], faults: dict[Step, str]) -> Iterator[bytes]:
    """Each file and link under its step's number, and then the plan."""
    faults.clear()  # a request that is sent again starts over
    packer, plan = Packer(), bytearray()
    for number, step in enumerate(steps):
        member = tarfile.TarInfo(str(number))
        member.mode = step.new.mode
        if step.new.kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, step.new.content
            yield from packer.emit(member)
        elif step.new.kind == "file":
            member.size = step.new.size
            yield from packer.emit(member, _content(copy, step, faults))
        if step not in faults:
            record = f"{step.path}\0{step.old.kind} {step.old.content}\0{step.new.kind} {number}\0"
            plan += record.encode(errors="surrogateescape")
    member = tarfile.TarInfo("plan")
    member.size = len(plan)
    yield from packer.emit(member, [bytes(plan)])
    yield bytes(2 * tarfile.BLOCKSIZE)


def _content(copy: Copy, step: Step, faults: dict[Step, str]) -> Iterator[bytes]:
    """Always as many bytes as were listed. If they are other bytes, that is the step's fault."""
    digest, left = hashlib.sha256(), step.new.size
    try:
        with HostFolder(copy.host_root, lambda *_: None).open(step.path) as file:
            while chunk := file.read(min(left, CHUNK)):
                digest.update(chunk)
                left -= len(chunk)
                yield chunk
    except OSError:
        ignored()
    if digest.hexdigest() != step.new.content:
        faults[step] = _UNSTEADY
    for start in range(0, left, CHUNK):
        yield bytes(min(CHUNK, left - start))
