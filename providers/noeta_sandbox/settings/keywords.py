"""The providers' keywords as a caller writes them, for type checkers and editors.

The models hold what these become. Every one also takes text, as its variable does.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, TypedDict

from noeta_sandbox.settings.outbound import Secret

_Duration = float | timedelta | str
_Number = float | str
_Flag = bool | int | str
_Path = str | os.PathLike[str]


class Keywords(TypedDict, total=False):
    image: str
    state_dir: _Path
    user: int | str | None
    sudo: _Flag
    runtime: str | None
    egress: Literal["open", "none"] | Collection[str]
    secrets: Mapping[str, Secret] | str | None
    secrets_ca_file: _Path | None
    sync: _Flag
    exclude: Sequence[str]
    memory: _Number
    cpus: _Number
    pids: _Number
    shm_size: _Number
    retain: _Duration
    idle_timeout: _Duration
    max_lifetime: _Duration | None
    keep_history: _Duration
    max_archive_size: _Number
    max_running: _Number | None
    pool_size: _Number
    pool_browser: _Flag
    lazy_start: _Flag
    start_timeout: _Duration
    reap_interval: _Duration


class DockerKeywords(Keywords, total=False):
    base_image: str
    build_network: str | None
    platform: str | None
    dial: Literal["auto", "exec"] | str
    share_files: Literal["auto"] | _Flag


class KubernetesKeywords(Keywords, total=False):
    kubeconfig: _Path | None
    context: str | None
    namespace: str | None
    schedule_timeout: _Duration
    daemon_image: str | None
    storage_class: str | None
    storage_size: _Number
    ephemeral: _Flag
    nas_claim: str | None
    cpu_request: _Number
    memory_request: _Number
    disk_request: _Number | None
    pull_secrets: Iterable[str] | str
    node_selector: Mapping[str, str] | str
    tolerations: Iterable[Mapping[str, Any]] | Path | str
    pod_template: Mapping[str, Any] | Path | str
    network_policy: Literal["auto", "required", "off"] | str


class RemoteKeywords(TypedDict, total=False):
    token: str | None
    ca_file: _Path | None
    state_dir: _Path | None
    sync: _Flag | None
    lazy_start: _Flag | None
    sudo: _Flag | None
    exclude: Sequence[str] | None
    egress: Literal["open", "none"] | Collection[str] | None
    secrets: Mapping[str, Secret] | str | None
