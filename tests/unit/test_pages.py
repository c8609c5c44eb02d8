"""The pages' links, and what they must mention. `tests/test_docs.py` runs their examples."""

import ast
import re
import tomllib

import click
import pytest

import noeta_sandbox
from noeta_sandbox import errors
from noeta_sandbox.cli import main
from noeta_sandbox.engines.base import Engine
from noeta_sandbox.provisioner.settings import ProvisionerSettings
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.settings.remote import RemoteSettings
from tests.support.pages import PAGES, ROOT, blocks, broken_links, links, uses_of
from tests.support.reader import follow, is_shown_by

BLOCKS = [block for page in PAGES for block in blocks(page)]
LANGUAGES = {"python", "sh", "json", "yaml", "toml", "dockerfile", "text"}


def test_each_block_names_its_language_so_that_no_python_is_missed():
    assert [str(block) for block in BLOCKS if block.language not in LANGUAGES] == []
    for page in PAGES:
        found = sum(block.language == "python" for block in blocks(page))
        assert found == page.read_text("utf-8").count("```python"), page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# The `k8s/base` files\n```sh\n# comment\n```\n"
        "[a](#the-k8sbase-files) [b](a.md#comment) [c\nd](absent.md) `[e](code.md)`\n"
    )
    assert broken_links(page) == ["a.md#comment", "absent.md"]


def test_the_index_links_to_every_page_and_the_readme_to_the_index():
    index = ROOT / "docs/README.md"
    linked = {(index.parent / to.partition("#")[0]).resolve() for to in links(index)}
    assert [page for page in PAGES if page.name != "README.md" and page not in linked] == []
    assert "docs/README.md" in links(ROOT / "README.md")


def misuses(page):
    """The subcommands, options, make targets and extras that a page uses, and that do not exist."""
    found = []
    for arguments in uses_of("noeta-sandbox", page):
        try:
            name, *rest = main.make_parser(click.Context(main)).parse_args(arguments)[1] or [None]
            if name not in (None, "COMMAND"):
                command = main.commands[name]
                context = click.Context(command, **command.context_settings)
                command.make_parser(context).parse_args(rest)
        except click.NoSuchOption as error:
            found.append(error.option_name)
        except click.BadOptionUsage:
            pass  # prose names an option without its value
        except KeyError:
            found.append(name)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    found += [name for name, *_ in uses_of("make", page) if name not in targets]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    installed = " ".join(word for arguments in uses_of("pip", page) for word in arguments)
    for extras in re.findall(r"(?:\.|noeta-sandbox)\[(.+?)\]", installed):
        found += [
            name for name in extras.split(",") if name not in project["optional-dependencies"]
        ]
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_that_a_page_shows_exist(page):
    assert misuses(page) == []


def test_a_command_that_does_not_exist_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "```sh\n"
        'docker push "$(noeta-sandbox build --tags x)" # noeta-sandbox comment\n'
        "noeta-sandbox -v run --keep ls --all | noeta-sandbox ls \\\n  --every\n"
        "pip install '.[serve,absent]'\n"
        "```\nRun `noeta-sandbox mend`, or `make tea`.\n"
    )
    assert misuses(page) == ["--tags", "--every", "mend", "tea", "absent"]


def test_the_messages_that_troubleshooting_quotes_are_in_the_source():
    sources = [*ROOT.glob("providers/**/*.py"), *ROOT.glob("sandbox_tools/**/*.py")]
    trees = (ast.parse(path.read_bytes()) for path in sources)
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    texts = "\n".join(str(node.value) for node in nodes)
    page = ROOT / "docs/troubleshooting.md"
    quoted = [block.code for block in blocks(page) if block.language == "text"]
    quoted += re.findall(r"^\| `(.+?)`", page.read_text("utf-8"), re.MULTILINE)
    parts = [part.strip() for message in quoted for part in re.split(r"\.\.\.|\n", message)]
    assert parts
    assert [part for part in parts if part not in texts] == []


@pytest.mark.parametrize(
    ("shown", "fits"),
    [
        ("id  sb-...\na\nb\n", True),
        ("id sb-1\n...\n", True),
        ("id sb-...\nb\n", False),
        ("id sb-2\n...\n", False),
        ("id sb-1\na\n", False),
    ],
)
def test_shown_output_may_differ_only_by_its_dots_and_spacing(shown, fits):
    assert is_shown_by(shown, "id    sb-1\na\nb\n") == fits


@pytest.mark.parametrize(
    ("command", "complaint"), [("echo $word; false; true", "failed"), ("echo other", "printed")]
)
def test_a_walkthrough_that_goes_wrong_is_found(tmp_path, command, complaint):
    (page := tmp_path / "a.md").write_text(
        f"```sh\nword=hello\n```\n```sh\n{command}\n```\n```text\nhello\n```\n"
    )
    with pytest.raises(AssertionError, match=f"a.md:4 {complaint}"):
        follow(page, tmp_path, {}, {})


def test_every_setting_error_and_command_is_described():
    text = "".join(page.read_text("utf-8") for page in PAGES).lower()
    kinds = DockerSettings, KubernetesSettings, ProvisionerSettings, RemoteSettings
    names = {name for kind in kinds for name in kind.model_fields}
    names |= {name for name in noeta_sandbox.__all__ if hasattr(errors, name)}
    assert sorted(name for name in names if f"`{name.lower()}`" not in text) == []
    table = (ROOT / "docs/cli.md").read_text("utf-8")
    assert [name for name in main.commands if not re.search(rf"\| `{name}[ `]", table)] == []


def test_the_guide_covers_all_that_an_engine_must_do():
    guide = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    assert [name for name in vars(Engine) if name[0] != "_" and f"`{name}`" not in guide] == []
