"""The command with which the user takes pulled commits, when their files have already arrived."""

import os
import re
import shlex
from collections.abc import Callable

from noeta_sandbox.workspaces.model import parents

#: Runs git in the user's repository. An exit code of 1 gives no output.
Ask = Callable[..., str]
#: Whether a ref of the sandbox's has ever stood at a commit.
WasAt = Callable[[str, str], bool]

_HAS_MERGE_TREE = [2, 38]
_CHANGED = ("-z", "--name-only", "--no-renames")


def command_for(ask: Ask, was_at: WasAt, folder: str, ref: str, tip: str, current: bool) -> str:
    """`current` says that the sandbox has `ref` checked out, so that the pulled files are its."""
    _, _, sandbox_id, name = ref.split("/", 3)
    branch = name.removeprefix("heads/")
    own = ask("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/") or "HEAD"
    head = ask("rev-parse", "--quiet", "--verify", "HEAD")
    fork = head and ask("merge-base", head, tip)
    inside = name if name == "HEAD" else f"refs/{name}"
    is_rewritten = name == own and head not in ("", fork) and was_at(inside, head)
    plain = shlex.join(["git", "-C", folder])
    # The pull may have written the hooks, or what they call.
    git, quoted = f"{plain} -c core.hooksPath={os.devnull}", shlex.quote(ref)
    # `reset` moves the branch and the index and no file. A merge would refuse the changed files.
    reset = f"{git} reset --quiet"
    if name == "stash":
        return f"{git} stash store {quoted}"
    if current and name in (own, "HEAD") and (head in ("", fork) or is_rewritten):
        # Given the old commit, git refuses to drop what the user has committed since.
        return f"{git} update-ref HEAD {quoted} {shlex.quote(head)} && {reset}"
    if current and name == own and fork and _merges_aside(ask, fork, head, tip):
        tree = f"{plain} -c merge.directoryRenames=false merge-tree --write-tree HEAD {quoted}"
        message = shlex.quote(f"Merge {branch} of {sandbox_id}")
        return f'{reset} "$({plain} commit-tree -p HEAD -p {quoted} -m {message} "$({tree})")"'
    if current and name == own and fork:
        # Staged, the pulled files are stashed. The user's untracked ones must stay out of that.
        pulled = f"{plain} diff {shlex.join([*_CHANGED, f'HEAD...{ref}'])}"
        stage = f"{git} update-index -z --add --remove --replace --stdin"
        return f"{pulled} | {stage} && {git} merge --autostash --no-edit {quoted}"
    if name == "HEAD" or not re.match(r"\w", branch) or branch == "HEAD" or _is_taken(ask, branch):
        branch = f"{sandbox_id}-{tip[:8]}"
    if current and (head in ("", fork) or was_at("HEAD", head)):
        return f"{git} checkout -b {shlex.quote(branch)} && {reset} {quoted}"
    return f"{git} branch {shlex.quote(branch)} {quoted}"


def _merges_aside(ask: Ask, fork: str, head: str, tip: str) -> bool:
    """Whether to merge without the folder. That has the result unless a file needs merging."""
    if fork == tip or list(map(int, re.findall(r"\d+", ask("version")))) < _HAS_MERGE_TREE:
        return False
    ours, theirs, differing = (
        set(ask("diff-tree", "-r", *_CHANGED, *ends).split("\0")) - {""}
        for ends in ((fork, head), (fork, tip), (head, tip))
    )
    sides = ((ours & differing, theirs), (theirs & differing, ours))
    return all(other.isdisjoint([path, *parents(path)]) for one, other in sides for path in one)


def _is_taken(ask: Ask, branch: str) -> bool:
    """Git cannot hold both `fix` and `fix/a`."""
    return bool(ask("for-each-ref", "--count=1", f"refs/heads/{branch}")) or any(
        ask("rev-parse", "--quiet", "--verify", f"refs/heads/{above}") for above in parents(branch)
    )
