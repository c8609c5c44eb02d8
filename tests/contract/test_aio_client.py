"""AIO Sandbox's own client, through the gateway and straight to the image started by hand."""

import agent_sandbox
import httpx
import pytest
from agent_sandbox.core.api_error import ApiError

from tests.support.images import started_by_hand
from tests.support.providers import eventually

SITES = ["process", "remote", "docker"]


@pytest.fixture(scope="module")
def address(site, request):
    if site.kind != "DockerProvider":
        handle = request.getfixturevalue("box").handle
        yield {"base_url": handle.base_url, "headers": handle.auth.connect_headers()}
        return
    api = request.getfixturevalue("docker_engine")
    with started_by_hand(api, SANDBOX_API_KEY="open sesame") as container:
        eventually(lambda: b"listening" in api.logs(container))
        url = f"http://127.0.0.1:{api.port(container, 8080)[0]['HostPort']}"
        yield {"base_url": url, "headers": {"X-AIO-API-Key": "open sesame"}}


@pytest.fixture(scope="module")
def aio(address):
    with httpx.Client(trust_env=False, timeout=60) as http:
        yield agent_sandbox.Sandbox(**address, httpx_client=http)


def test_it_learns_where_home_is(aio):
    context = aio.sandbox.get_context()
    assert (context.home_dir, context.detail.system.workspace) == ("/home/agent", "/workspace")


def test_it_runs_commands(aio):
    done = aio.shell.exec_command(command="pwd; exit 3").data
    assert (done.command, done.status, done.exit_code) == ("pwd; exit 3", "completed", 3)
    assert done.output == "/workspace\n"
    session = aio.shell.create_session().data.session_id
    done = aio.shell.exec_command(command="pwd", id=session, exec_dir="/tmp").data
    assert (done.session_id, done.output) == (session, "/tmp\n")
    done = aio.shell.exec_command(command="echo so far; sleep 99", hard_timeout=1).data
    assert (done.status, done.output) == ("hard_timeout", "so far\n")


def test_no_command_runs_in_another_folder_than_it_asked_for(aio):
    done = aio.shell.exec_command(command="echo ran", exec_dir="/absent").data
    assert (done.exit_code, "ran" in done.output, "/absent" in done.output) == (126, False, True)
    refused = aio.shell.create_session(exec_dir="/tmp")
    assert (refused.success, "exec_dir" in refused.message) == (False, True)


@pytest.mark.parametrize("leaving", [{"async_mode": True}, {"timeout": 0.1}])
def test_it_comes_back_for_a_command(aio, leaving):
    script = "echo begun; until rm go 2>&-; do sleep 0.05; done; echo ended; exit 4"
    left = aio.shell.exec_command(command=script, **leaving).data
    assert (left.status, left.exit_code) == ("running", None)
    eventually(lambda: aio.shell.view(id=left.session_id).data.output == "begun\n")
    assert aio.shell.wait_for_process(id=left.session_id, seconds=0).data.status == "running"
    aio.file.write_file(file="go", content="")
    assert aio.shell.wait_for_process(id=left.session_id).data.status == "completed"
    seen = aio.shell.view(id=left.session_id).data
    assert (seen.output, seen.exit_code) == ("begun\nended\n", 4)


def test_it_kills_a_command(aio):
    session = aio.shell.exec_command(command="sleep 999", async_mode=True).data.session_id
    assert aio.shell.kill_process(id=session).data.status == "terminated"
    assert aio.shell.view(id=session).data.status == "terminated"
    assert aio.shell.view(id="unknown").success is False


def test_it_writes_appends_and_reads(aio):
    def read(**lines):
        return aio.file.read_file(file="~/notes", **lines).data.content

    long = "é" * 200_000
    written = aio.file.write_file(file="~/notes", content="one", trailing_newline=True).data
    assert (written.file, written.bytes_written) == ("/home/agent/notes", 4)
    aio.file.write_file(file="~/notes", content=long, append=True)
    aio.file.write_file(file="~/notes", content="three", append=True, leading_newline=True)
    aio.file.write_file(file="~/notes", content="IQ==", encoding="base64", append=True)
    with pytest.raises(ApiError):
        aio.file.write_file(file="~/notes", content="AAAAA", encoding="base64", append=True)
    assert read() == f"one\n{long}\nthree!"
    assert read(start_line=1, end_line=2) == f"{long}\n"
    assert (read(start_line=2), read(end_line=1), read(end_line=0)) == ("three!", "one\n", "")


def test_a_failure_fits_its_models(aio):
    for reply in (
        aio.file.read_file(file="/absent/x"),
        aio.file.write_file(file="/absent/x", content=""),
    ):
        assert (reply.success, "No such file" in reply.message) == (False, True)
    with pytest.raises(ApiError) as unserved:
        aio.file.list_path(path="/")
    assert unserved.value.status_code == 404
