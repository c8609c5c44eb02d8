"""The branch and status of a bound repository, from this machine's git.

A repository's config can name programs for `git status` to run, and an agent may have written it.
So git is given a scratch repository with the same HEAD, index and objects, and only settings that
are plain values. Where that could change the answer, the sandbox is asked. The same goes for an
answer that could tell of anything outside the folder: git trusts an index, and a `.git` file.
"""

import functools
import os
import re
import shutil
import tempfile
from pathlib import Path

from noeta_sandbox.api.lazy.folders import Folder
from noeta_sandbox.basics.text import is_unicode
from noeta_sandbox.gateway.openings import Unforeseen
from noeta_sandbox.workspaces.git.running import GitFailed, git

_BRANCH = ("git", "rev-parse", "--abbrev-ref", "HEAD")
_STATUS = ("git", "status", "--short")
QUESTIONS: tuple[tuple[str, ...], ...] = (_BRANCH, _STATUS)

_PLAIN_SETTING = re.compile(
    r"core\.(repositoryformatversion|bare|filemode|symlinks|ignorecase|precomposeunicode|autocrlf"
    r"|eol|quotepath|logallrefupdates|hookspath|editor|sshcommand)"
    r"|remote\..*\.(url|pushurl|fetch|push|gh-resolved)"
    r"|(branch|user|commit|pull|push|fetch|rebase|gc|gpg|credential|http|url|alias|rerere)\..*"
)
_HEAD = re.compile(rb"ref: (refs/heads(?:/[\w@+-][\w@+.-]*)+)\n|[0-9a-f]{40}\n")
_COPIED = ("config", "index", "packed-refs", "info/exclude", "info/attributes")
# These lead git to another repository.
_ELSEWHERE = (".gitmodules", ".git/commondir", ".git/objects/info/alternates")
# Each of these files names paths of its own, which git would open unchecked.
_NO_CACHES = ("-c", "core.untrackedCache=false", "-c", "core.multiPackIndex=false")
_PLAIN_MODES = ("100644 ", "100755 ", "120000 ")
_LEADS_OUT = re.compile(r"^([/\\]|\w:)|(^|[/\\])\.\.($|[/\\])")
_LARGEST_FILE = 64 * 1024**2
_MOST_FILES = 20_000
# The SDK keeps 16 KiB, from the end. With more, it should cut the real output.
_LONGEST_ANSWER = 16_000
_SECONDS = 2


def answers(folder: Folder) -> dict[tuple[str, ...], str]:
    head = _HEAD.fullmatch(folder.read(".git/HEAD", 1024) or b"")
    if not head or any(map(folder.has, _ELSEWHERE)):
        raise Unforeseen
    folder.files_below(".git/objects", _MOST_FILES)  # it refuses a link or a pipe
    try:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "HEAD").write_bytes(head[0])
            Path(scratch, "refs").mkdir()
            for name in (*_COPIED, *([head[1].decode()] if head[1] else [])):
                _copy(folder, name, Path(scratch, name))
            said = _ask(folder.root, scratch)
    except (GitFailed, OSError) as error:
        raise Unforeseen from error
    _confirm_untracked(folder, said[_STATUS])
    return said


def _confirm_untracked(folder: Folder, status: str) -> None:
    """Git walks by path, so a sandbox that is at work in the folder could lead it out by a link."""
    names = [line[3:] for line in status.split("\n") if line.startswith("?? ")]
    for name in map(_unquoted, names):
        if name.endswith("/"):
            files = folder.files_below(name, _MOST_FILES // len(names))
            if not files or any(".git" in path.parts for path in files):
                raise Unforeseen
        elif not folder.has(name):
            raise Unforeseen


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    return name[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


def _copy(folder: Folder, name: str, target: Path) -> None:
    with folder.file(f".git/{name}", _LARGEST_FILE) as file:
        if file:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            # Git rereads a file that is as new as the index.
            written = os.fstat(file.fileno()).st_mtime_ns
            os.utime(target, ns=(written, written))


def _ask(root: str, scratch: str) -> dict[tuple[str, ...], str]:
    listing = ("--file", f"{scratch}/config", "--no-includes", "--list", "--name-only", "--null")
    names = git("config", *listing, timeout=_SECONDS).split("\0")[:-1]
    if not all(map(_PLAIN_SETTING.fullmatch, names)):
        raise Unforeseen
    env = {
        "GIT_DIR": scratch,
        "GIT_WORK_TREE": root,
        "GIT_OBJECT_DIRECTORY": f"{root}/.git/objects",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_ALLOC_LIMIT": str(_LARGEST_FILE),  # it would load a .gitignore of any size
        # The sandbox has none of this machine's config, or of its lists of files to ignore.
        "HOME": scratch,
        "XDG_CONFIG_HOME": scratch,
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_COUNT": "0",
        "GIT_CONFIG_PARAMETERS": "",
        "GIT_ATTR_NOSYSTEM": "1",
    }
    ask = functools.partial(git, *_NO_CACHES, "-C", root, env=env, timeout=_SECONDS)
    for entry in ask("ls-files", "--stage", "-z").split("\0")[:-1]:
        # Git would run in each repository that the index names, with that one's config.
        if not entry.startswith(_PLAIN_MODES) or _LEADS_OUT.search(entry.partition("\t")[2]):
            raise Unforeseen
    said = {question: ask(*question[1:]) for question in QUESTIONS}
    if not all(is_unicode(text) and len(text.encode()) < _LONGEST_ANSWER for text in said.values()):
        raise Unforeseen
    return {question: text and f"{text}\n" for question, text in said.items()}
