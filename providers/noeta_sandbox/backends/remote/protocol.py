"""The provisioner's paths, headers and documents."""

import dataclasses
import re
import urllib.parse
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from noeta_sandbox.backends.base import Holder
from noeta_sandbox.errors import CheckpointError, SandboxGone
from noeta_sandbox.views import Diff

API = "/v1"
#: Followed by a sandbox's id and the daemon's own path.
TRAFFIC = "/sandboxes"

#: `0` in a relayed request that must not wake a stopped sandbox.
WAKE_HEADER = "x-noeta-wake"
#: Who wrote a reply. One without it comes from something on the way, such as an ingress.
ORIGIN_HEADER = "x-noeta-origin"
FROM_PROVISIONER = "provisioner"
FROM_SANDBOX = "sandbox"

Name = Annotated[str, Field(max_length=512)]
Text = Annotated[str, Field(max_length=4096)]
Port = Annotated[int, Field(ge=1, le=65535)]
RequestId = Annotated[str, Field(pattern=r"^[\w-]{16,64}$")]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class Mount(_Request):
    source: Text
    target: Text
    mode: Literal["rw", "ro"] = "rw"
    kind: Name = Field(examples=["copy", "volume", "pvc", "nas"])


class Allocation(_Request):
    task_id: Name
    image: Name = Field(default="", description="Empty for the provisioner's own.")
    mounts: list[Mount] = Field(default=[], max_length=64)
    resources: dict[Name, Name] = {}
    env: dict[Name, Annotated[str, Field(max_length=128 * 1024)]] = Field(default={}, repr=False)
    checkpoint: Name | None = None


class TaggedAllocation(Allocation):
    name: str = Field(default="", description="With one, the task is the name's own.")
    labels: dict[str, str] = {}
    asked: dict[Name, Name] = Field(
        default={}, max_length=32, description="Kept for those who look the name up, to compare."
    )


class SecretValue(_Request):
    value: Annotated[str, Field(max_length=64 * 1024)] = Field(repr=False)
    hosts: list[Name]


class OutboundAllocation(TaggedAllocation):
    egress: Literal["open", "none"] | list[Name] | None = Field(
        default=None, description="Null for all that the operator allows."
    )
    secrets: dict[Name, SecretValue] = {}


class Committer(_Request):
    name: Text
    email: Text


class LazyAllocation(OutboundAllocation):
    committer: Committer = Field(description="Who commits in it, unless git is told otherwise.")


class NewEgress(_Request):
    egress: Literal["open", "none"] | list[Name]


class NewSecret(_Request):
    name: Name
    secret: SecretValue | None = Field(description="Null takes it away.")


class NewPreview(_Request):
    port: Port
    seconds: float = Field(gt=0, allow_inf_nan=False)


class Revocation(_Request):
    port: Port | None = Field(default=None, description="Null for every port.")


class Preview(BaseModel):
    url: str = Field(repr=False)


class Fork(_Request):
    task_id: Name
    source: Name = Field(description="The id of the sandbox to fork.")
    checkpoint: Name | None = Field(default=None, description="Null for its files as they are.")
    labels: dict[str, str] = {}


class Search(_Request):
    labels: dict[str, str]


class Lookup(_Request):
    name: str


class Renewal(Lookup):
    request_id: RequestId


class Found(BaseModel):
    holder: Holder | None


class Release(_Request):
    task_id: Name
    keep: bool | None = Field(
        default=None,
        description="Keep its files even where `retain` is 0. Null: if any were copied in.",
    )


class NewCheckpoint(_Request):
    label: Text = ""
    home: bool = False
    mark: Name = ""


class Deletion(_Request):
    checkpoints: list[Name]


class Restoration(_Request):
    checkpoint: Name


class Reversion(_Request):
    steps: list[tuple[Name, Name | None]] = Field(
        description="The checkpoints before and after each piece of work to undo. Null: now."
    )
    spared: list[str] = Field([], description="Paths to leave alone. A last `/`: all of a folder.")
    label: Text = ""
    mark: Name = ""


class Comparison(_Request):
    old: Name
    new: Name | None = Field(default=None, description="Null for the sandbox's files as they are.")
    paths: list[str] = Field(
        default=[], max_length=10_000, description="Only these, as `./src` or `~/.config`."
    )
    home: bool = False
    patch: bool = False


class Grant(BaseModel):
    """The way into one sandbox, at `/sandboxes/{sandbox_id}`."""

    sandbox_id: str
    task_id: str
    key: str = Field(repr=False)
    max_archive_size: int
    copied_into: bool | None = Field(
        default=None, description="Whether it has files that the host that made it could pull."
    )


class Promise(Grant):
    starts_empty: bool = Field(
        description="Whether `/workspace` is empty where nothing is mounted."
    )


class Log(BaseModel):
    text: str


def escaped(name: str) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return urllib.parse.quote(name, errors="surrogateescape")


def unescaped(name: str) -> str:
    return urllib.parse.unquote(name, errors="surrogateescape")


def with_names(diff: Diff, spelled: Callable[[str], str]) -> Diff:
    changes = (
        dataclasses.replace(one, path=spelled(one.path), target=spelled(one.target))
        for one in diff.changes
    )
    return dataclasses.replace(diff, changes=tuple(changes))


def checked_sandbox_id(text: str) -> str:
    """An id goes into URLs and object names, so nothing of another shape may pass for one."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,48}[a-z0-9]", text):
        raise SandboxGone(ascii(text[:80])[1:-1], "the provisioner has no record of it")
    return text


def checked_checkpoint_id(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,48}[a-z0-9]\.[0-9]{1,12}", text):
        raise CheckpointError(
            f"There is no checkpoint {text[:80]!a}. List a sandbox's with `checkpoints`."
        )
    return text
