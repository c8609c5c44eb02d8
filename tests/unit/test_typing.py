"""What the package declares for type checkers."""

import importlib.resources
import typing

import pytest

import noeta_sandbox
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.settings.keywords import DockerKeywords, KubernetesKeywords, RemoteKeywords
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.settings.remote import RemoteSettings


@pytest.mark.parametrize(
    ("keywords", "model", "positional"),
    [
        (DockerKeywords, DockerSettings, set()),
        (KubernetesKeywords, KubernetesSettings, set()),
        (RemoteKeywords, RemoteSettings, {"url"}),
    ],
)
def test_the_keywords_are_the_settings(keywords, model, positional):
    assert keywords.__optional_keys__ | positional == model.model_fields.keys()
    for name, field in model.model_fields.items():
        if field.default is None:
            assert type(None) in typing.get_args(keywords.__annotations__[name]), name


def test_the_package_says_that_it_is_typed():
    assert (importlib.resources.files(noeta_sandbox) / "py.typed").is_file()
