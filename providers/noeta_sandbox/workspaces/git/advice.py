"""The command with which the user takes pulled commits, when their files have already arrived."""

import re
import shlex
from collections.abc import Callable

#: Runs git in the user's repository. An exit code of 1 gives no output.
Ask = Callable[..., str]
#: Whether a ref of the sandbox's has ever stood at a commit.
WasAt = Callable[[str, str], bool]


def command_for(ask: Ask, was_at: WasAt, folder: str, ref: str, tip: str, current: bool) -> str:
    """`current` says that the sandbox has `ref` checked out, so that the pulled files are its."""
    _, _, sandbox_id, name = ref.split("/", 3)
    branch = name.removeprefix("heads/")
    own = ask("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/") or "HEAD"
    head = ask("rev-parse", "--quiet", "--verify", "HEAD")
    fork = head and ask("merge-base", head, tip)
    is_rewritten = name == own != "HEAD" and head not in ("", fork) and was_at(f"refs/{name}", head)
    # `reset` moves the branch and the index and no file. A merge would refuse the changed files.
    reset = ["reset", "--quiet", ref]
    if name == "stash":
        steps = [["stash", "store", ref]]
    elif current and name in (own, "HEAD") and (head in ("", fork) or is_rewritten):
        steps = [reset]
    elif current and name == own and fork:
        steps = [["add", "--all"], ["merge", "--autostash", "--no-edit", ref]]
    else:
        is_taken = ask("for-each-ref", "--count=1", f"refs/{name}")
        if is_taken or name == "HEAD" or not re.match(r"\w", branch) or branch == "HEAD":
            branch = f"{sandbox_id}-{tip[:8]}"
        has_its_files = current and (head in ("", fork) or was_at("HEAD", head))
        steps = [["checkout", "-b", branch], reset] if has_its_files else [["branch", branch, ref]]
    return " && ".join(shlex.join(["git", "-C", folder, *step]) for step in steps)
