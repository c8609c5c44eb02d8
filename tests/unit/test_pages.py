"""The pages' links, and what they must mention. `tests/test_docs.py` runs their examples."""

import re

import pytest

import noeta_sandbox
from noeta_sandbox import errors
from noeta_sandbox.cli import main
from noeta_sandbox.engines.base import Engine
from noeta_sandbox.provisioner.settings import ProvisionerSettings
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.settings.remote import RemoteSettings
from tests.support.pages import PAGES, ROOT, blocks, broken_links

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


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    others = [str(page.relative_to(ROOT)) for page in PAGES if page.name != "README.md"]
    assert [name for name in others if f"]({name})" not in readme] == []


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
