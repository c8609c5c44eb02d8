"""The user's git repositories, on the host."""

import os

from tests.support.folders import fill
from tests.support.processes import run


def git(folder, *arguments):
    return run("git", "-C", folder, *arguments).strip()


def commit(folder, message, files):
    git(fill(folder, files), "add", *files)
    git(folder, "commit", "-qm", message)


def repository(folder, *options):
    folder.mkdir(parents=True)
    git(folder, "init", "-qb", "main", *options)
    commit(folder, "first", {"a": "1\n", "b": "1\n"})
    return folder.resolve()


def subjects(folder, ref="HEAD"):
    return git(folder, "log", "--format=%s", ref).split("\n")


def as_ada(patch, folder):
    """Gives this process a global config of its own, which holds a credential too."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        patch.delenv(name)
    config = folder / "gitconfig"
    config.write_text(
        '[user]\nname = "Ada \\"L\\" #é"\nemail = ada@example.test\n'
        "[http]\nextraHeader = Authorization: hunter2\n"
    )
    patch.setenv("GIT_CONFIG_GLOBAL", str(config))
    patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return config


def out(box, command):
    done = box.run(command)
    assert done.exit_code == 0, done
    return done.stdout.decode().strip()


def take(commits):
    run("sh", "-c", commits.command)
