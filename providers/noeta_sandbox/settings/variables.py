"""The `NOETA_SANDBOX_*` variables: which are set, and which of those are no setting."""

import difflib
import os
import re
from collections.abc import Collection, Iterator

from noeta_sandbox.errors import ConfigError
from noeta_sandbox.settings.keywords import DockerKeywords, KubernetesKeywords, RemoteKeywords

PREFIX = "NOETA_SANDBOX_"
#: Those of every provider and of the provisioner, since one shell may be set up for them all.
NAMES = frozenset(
    """
    allow_sudo allowed_images allowed_mounts max_cpus max_memory max_pids max_sandboxes max_shm_size
    preview_url provider tenants_file tls_cert tls_key token_file url
    """.split()  # noqa: SIM905
).union(*(kind.__annotations__ for kind in (DockerKeywords, KubernetesKeywords, RemoteKeywords)))
# Above this `egres` is a slip of the finger, and below it `stop_timeout` is another word.
_TYPO_LIKENESS = 0.82
_PREFIX_LIKENESS = 0.85
# Kubernetes sets these in every pod, for a Service whose name begins with noeta-sandbox.
_SERVICE_LINK = re.compile(r"(\w+_)?(service_(host|port\w*)|port_\d+_(tcp|udp|sctp)\w*)")


def variable(name: str) -> str:
    return PREFIX + name.upper()


def read() -> dict[str, str]:
    """Each variable's text, by its setting's name. An empty one counts as not set."""
    return {
        key[len(PREFIX) :].lower(): text
        for key, text in os.environ.items()
        if text and key.upper().startswith(PREFIX)
    }


def provider_name(default: str | None = None) -> str:
    """What NOETA_SANDBOX_PROVIDER names. Else `default`, or a provisioner if its URL is set."""
    given = {name: text.strip() for name, text in read().items()}
    default = default or ("remote" if given.get("url") else "docker")
    name = (given.get("provider") or default).lower()
    if name not in ("docker", "kubernetes", "k8s", "remote"):
        raise ConfigError("NOETA_SANDBOX_PROVIDER must be docker, kubernetes or remote, unquoted.")
    return "kubernetes" if name == "k8s" else name


def nearest(name: str, known: Collection[str]) -> str:
    return max(sorted(known), key=lambda other: _likeness(name, other))


def refuse_misspelt(known: Collection[str]) -> None:
    """The default would hold in its place, and the default may be an open network."""
    faults = [
        f"{variable(name)!r} is not a setting, but is close to {variable(meant)}. Correct it, or "
        "rename it if it is your own."
        for name, meant in _unknown(known)
        if _likeness(name, meant) > _TYPO_LIKENESS
    ]
    if faults:
        raise ConfigError(" ".join(faults))


def without_effect(known: Collection[str]) -> Iterator[str]:
    """A sentence for each variable that looks like ours, but may be another program's."""
    ignored = {variable(name): meant for name, meant in _unknown(known)}
    for key in os.environ:
        parts = re.fullmatch(r"(\W*NOETA_?[A-Z]+_)(\w+)", key.upper())
        if parts and parts[1] != PREFIX and _likeness(parts[1], PREFIX) > _PREFIX_LIKENESS:
            ignored[key] = nearest(parts[2].lower(), known)
    for key, meant in ignored.items():
        yield f"{key!r} is not a setting, and is ignored. The nearest is {variable(meant)}."
    if os.environ.get(variable("egress")) == "":
        yield f"{variable('egress')} is empty, and is ignored. To close the network, write none."


def _unknown(known: Collection[str]) -> Iterator[tuple[str, str]]:
    for name, text in sorted(read().items()):
        is_link = _SERVICE_LINK.fullmatch(name) or (
            name.endswith("port") and text.startswith(("tcp://", "udp://", "sctp://"))
        )
        if name not in known and not is_link:
            yield name, nearest(name, known)


def _likeness(one: str, other: str) -> float:
    # Two letters that changed places are a large part of a short name.
    swapped = len(one) <= 5 and sorted(one) == sorted(other)
    return 1 if swapped else difflib.SequenceMatcher(None, one, other).ratio()
