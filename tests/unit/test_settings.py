from datetime import timedelta

import pytest

from noeta_sandbox import ConfigError
from noeta_sandbox.provisioner.settings import ProvisionerSettings
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.settings.remote import RemoteSettings


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        (
            "memory",
            ["2g", "2G", "2Gi", "2GB", "2 GiB", "2048m", "2048Mi", 2**31, " 2gb\r\n"],
            2**31,
        ),
        ("memory", ["1.5g", "1536M"], 1536 * 2**20),
        ("cpus", ["0.5", ".5", "500m", 0.5], 0.5),
        (
            "retain",
            [
                "90m",
                "1h30m",
                "1H30M",
                "90 MIN",
                "1h 30 min",
                "1.5 hours",
                5400,
                timedelta(hours=1.5),
            ],
            5400,
        ),
        ("retain", [0, "0", "0s"], 0),
        ("idle_timeout", ["250ms"], 0.25),
        ("user", [7, "7", "7:7"], "7:7"),
        ("user", ["root", 0], "0:0"),
    ],
)
def test_ordinary_spellings_work(name, spellings, value):
    for spelling in spellings:
        assert getattr(DockerSettings.load(**{name: spelling}), name) == value


def test_a_keyword_beats_a_variable_which_beats_the_default(monkeypatch):
    monkeypatch.setenv("NOETA_SANDBOX_RETAIN", "2d")
    assert DockerSettings.load().retain == 2 * 86400
    assert DockerSettings.load(retain=5).retain == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"retian": 1}, "Unknown setting 'retian'; use one of .*nearest is 'retain'"),
        ({"retain": "soon"}, "'soon' is not a duration; write"),
        ({"retain": -1}, "not a duration"),
        ({"idle_timeout": 0}, "greater than 0"),
        ({"cpus": "two"}, "not a CPU count"),
        ({"user": "ada"}, "write a uid"),
    ],
)
def test_a_bad_setting_names_itself_and_the_remedy(settings, message):
    with pytest.raises(ConfigError, match=message):
        DockerSettings.load(**settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"retain": "3M"}, "minutes or months; write .*3min.*90d"),
        ({"keep_history": "1 M 2d"}, "minutes or months"),
        ({"retain": "3 months"}, "write days"),
        ({"retain": "1y"}, "write days"),
        ({"max_running": True}, "give a number"),
        ({"storage_size": 10}, "write the unit"),
        ({"shm_size": "2048"}, "write the unit"),
        ({"max_archive_size": 32}, "write the unit"),
        ({"state_dir": ""}, "give a path"),
        ({"state_dir": "$HOME/state"}, "nothing has expanded"),
        ({"state_dir": "~no-such-user/state"}, "no home folder"),
        ({"image": "python:3 # for now"}, "comment"),
        ({"pull_secrets": '["a", "b"]'}, "like a,b"),
        ({"node_selector": "disk: ssd"}, "like disk=ssd"),
    ],
)
def test_an_ambiguous_value_is_refused_with_the_remedy(settings, message):
    with pytest.raises(ConfigError, match=message):
        KubernetesSettings.load(**settings)


@pytest.mark.parametrize(
    ("text", "seconds", "warning"),
    [("3m", 180, "not months"), ("14", 14, "not days"), ("30m", 1800, ""), ("3min", 180, "")],
)
def test_a_lifetime_that_looks_like_a_longer_one_warns(caplog, text, seconds, warning):
    assert DockerSettings.load(retain=text).retain == seconds
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


PATHS = [
    (DockerSettings, "state_dir"),
    (KubernetesSettings, "kubeconfig"),
    (ProvisionerSettings, "token_file"),
    (ProvisionerSettings, "tls_cert"),
    (ProvisionerSettings, "tls_key"),
    (RemoteSettings, "ca_file"),
    (RemoteSettings, "state_dir"),
]


@pytest.mark.parametrize(("kind", "name"), PATHS)
def test_a_path_takes_a_tilde_and_no_quotes(monkeypatch, tmp_path, kind, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NOETA_SANDBOX_URL", "https://provisioner.invalid")
    monkeypatch.setenv("NOETA_SANDBOX_TOKEN", "token")
    monkeypatch.setenv(variable := f"NOETA_SANDBOX_{name.upper()}", '"/srv/my files"')
    with pytest.raises(ConfigError, match=f"{variable}: it is in quotes"):
        kind.load()
    monkeypatch.setenv(variable, "~/my files #2\r")
    assert getattr(kind.load(), name) == tmp_path / "my files #2"


@pytest.mark.parametrize(
    ("kind", "variables"),
    [
        (DockerSettings, {"image": "a:1", "sync": "true", "dial": "exec", "share_files": "no"}),
        (KubernetesSettings, {"namespace": "a", "node_selector": "a=b", "storage_class": ""}),
    ],
)
def test_an_env_file_with_crlf_gives_the_same_settings(monkeypatch, kind, variables):
    loaded = []
    for ending in ("", " \r"):
        for name, text in variables.items():
            monkeypatch.setenv(f"NOETA_SANDBOX_{name.upper()}", text + ending)
        loaded.append(kind.load())
    assert loaded[0] == loaded[1]


@pytest.mark.parametrize(
    ("name", "text"), [("RETAIN", "hunter2"), ("POD_TEMPLATE", '{"password": "hunter2"')]
)
def test_a_bad_variable_is_named_without_its_value(monkeypatch, name, text):
    monkeypatch.setenv(f"NOETA_SANDBOX_{name}", text)
    with pytest.raises(ConfigError, match=f"NOETA_SANDBOX_{name}") as caught:
        KubernetesSettings.load()
    assert "hunter2" not in str(caught.value)
