"""All that we use of the SDK beyond `noeta.sdk`. An upgrade that moves it breaks only this file."""

from noeta.builtins.fs.impl import build_fs_session_pack
from noeta.execution.session_pack import PackContribution, SessionBuildContext
from noeta.runtime.env import scrub_env
from noeta.runtime.exec_env import ExclusiveCreateExists, ExclusiveCreateFailed, TreeSnapshot
from noeta.runtime.subproc import RunOutcome

__all__ = [
    "ExclusiveCreateExists",
    "ExclusiveCreateFailed",
    "PackContribution",
    "RunOutcome",
    "SessionBuildContext",
    "TreeSnapshot",
    "build_fs_session_pack",
    "scrub_env",
]
