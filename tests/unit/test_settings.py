from datetime import timedelta

import pytest

from noeta_sandbox import ConfigError
from noeta_sandbox.settings import DockerSettings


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
        ("retain", ["90m", "1h30m", "1h 30 min", "1.5 hours", 5400, timedelta(hours=1.5)], 5400),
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
        ({"retian": 1}, "Unknown setting 'retian'; use one of .*retain"),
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
