"""A result that the SDK saves to a file is at the path that the model is given."""

import re

import pytest
from noeta.sdk import Client, HostConfig

from tests.support.sessions import (
    END,
    Model,
    bash,
    native_client,
    options,
    sandbox_of,
    stock_client,
)

LONG = bash("seq 20000")


def saved_to(text):
    return re.search(r"saved to: (\S+)", text)[1]


def read_its_middle(seen):
    return "Read", {"file_path": saved_to(seen[0]), "offset": 12345, "limit": 1}


@pytest.mark.parametrize("make_client", [stock_client, native_client])
def test_the_model_reads_it_also_after_a_stop(provider, tmp_path, make_client):
    model = Model(LONG, read_its_middle, END, lambda seen: bash(f"tail -1 {saved_to(seen[0])}"))
    with make_client(provider, model, tmp_path, tool_output_spill_dir=tmp_path / "long") as client:
        task = client.start(goal="Count.").task_id
        provider.stop(sandbox_of(provider, task))
        client.send_goal(task, goal="Go on.")
    assert "12345" not in model.texts[0]
    assert re.search(r"12345\s+12345", model.texts[1])
    assert "20000" in model.texts[2].split()
    (on_host,) = (tmp_path / "long" / task).iterdir()
    assert "\n12345\n" in on_host.read_text()


@pytest.mark.sites("process")
def test_another_task_cannot_read_it(provider, tmp_path):
    model = Model(LONG, END, read_its_middle)
    with stock_client(provider, model, tmp_path, tool_output_spill_dir=tmp_path / "long") as client:
        client.start(goal="Count.")
        client.start(goal="Look.")
    assert "not a file" in model.texts[1]


@pytest.mark.sites("process")
def test_no_path_is_given_if_it_cannot_be_copied(provider, tmp_path, caplog):
    model = Model(bash("touch /var/lib/noeta-sandbox/results; seq 20000"))
    with stock_client(provider, model, tmp_path, tool_output_spill_dir=tmp_path / "long") as client:
        client.start(goal="Count.")
    assert "It could not be saved" in model.texts[0]
    assert "could not be put in its sandbox" in caplog.text


@pytest.mark.sites("process")
@pytest.mark.filterwarnings("ignore:ripgrep")
def test_a_task_without_a_sandbox_gets_the_hosts_path(provider, tmp_path):
    model = Model(LONG, read_its_middle)
    config = HostConfig(
        sandbox_provider=provider,
        sandbox_policy=lambda *_: False,
        tool_output_spill_dir=tmp_path / "long",
    )
    with Client(options(), provider=model, workspace_dir=tmp_path, host_config=config) as client:
        client.start(goal="Count.")
    assert saved_to(model.texts[0]).startswith(str(tmp_path))
    assert re.search(r"12345\s+12345", model.texts[1])
