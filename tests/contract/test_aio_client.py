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
    assert "line 2: absent" in aio.shell.exec_command(command="true\nabsent").data.output
    session = aio.shell.create_session().data.session_id
    done = aio.shell.exec_command(command="pwd", id=session, exec_dir="/tmp").data
    assert (done.session_id, done.output) == (session, "/tmp\n")
    done = aio.shell.exec_command(command="echo so far; sleep 99", hard_timeout=1).data
    assert (done.status, done.output) == ("hard_timeout", "so far\n")


def test_no_command_runs_in_another_folder_than_it_asked_for(aio):
    for refused in (
        aio.shell.exec_command(command="touch ran", exec_dir="/absent"),
        aio.shell.create_session(exec_dir="/absent"),
    ):
        assert (refused.success, "/absent" in refused.message) == (False, True)
    lenient = aio.shell.exec_command(command="test -e ran", exec_dir="/absent", strict=False)
    assert lenient.data.exit_code == 1
    first = aio.shell.exec_command(command="mkdir brief; cd brief; rmdir ../brief").data
    assert "is gone" in aio.shell.exec_command(command="pwd", id=first.session_id).message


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
        aio.file.list_path(path="/absent"),
        aio.file.replace_in_file(file="/absent/x", old_str="a", new_str="b"),
        aio.file.str_replace_editor(command="view", path="/absent/x"),
    ):
        assert (reply.success, "No such file" in reply.message) == (False, True)
    assert "Not a directory" in aio.file.write_file(file="/etc/passwd/x", content="").message
    for call, status, remedy in (
        (aio.shell.get_terminal_url, 501, "noeta-sandbox shell"),
        (lambda: aio.file.watch_create(path="."), 501, "list_path"),
        (lambda: list(aio.file.download_file(path="/absent")), 404, "No such file"),
    ):
        with pytest.raises(ApiError) as refused:
            call()
        assert (refused.value.status_code, remedy in str(refused.value.body)) == (status, True)


def test_a_session_keeps_its_folder_variables_and_functions(aio):
    script = "cd /usr; export A='x\ny'; B=2; unset USER; f() { echo f$1; }; exit 3"
    first = aio.shell.exec_command(command=script).data
    assert (first.exit_code, first.output) == (3, "")
    show = 'pwd; printenv A; echo "$B ${USER-none}"; f 1'
    for _ in range(2):
        seen = aio.shell.exec_command(command=show, id=first.session_id).data
        assert seen.output == "/usr\nx\ny\n2 none\nf1\n"
    assert aio.shell.exec_command(command="pwd; echo $B").data.output == "/workspace\n\n"


def test_it_lists_and_ends_sessions(aio):
    aio.shell.cleanup_all_sessions()
    assert aio.shell.create_session(id="a b", exec_dir="/usr").data.working_dir == "/usr"
    aio.shell.update_session(id="a b", no_change_timeout=1)
    assert aio.shell.exec_command(command="sleep 99", id="a b").data.status == "no_change_timeout"
    assert "still running" in aio.shell.exec_command(command="true", id="a b").message
    ((name, info),) = aio.shell.list_sessions().data.sessions.items()
    assert (name, info.working_dir, info.current_command) == ("a b", "/usr", "sleep 99")
    assert aio.shell.cleanup_session("a b").success
    assert aio.shell.get_session_stats().data.total_sessions == 0


def test_a_session_outlasts_a_stop_and_many_others(aio, site, request):
    aio.shell.exec_command(command="cd /usr; A=1", id="lasting")
    for _ in range(33):
        aio.shell.exec_command(command="true")
    if site.kind != "DockerProvider":
        request.getfixturevalue("provider").stop(request.getfixturevalue("box").handle.sandbox_id)
    assert aio.shell.exec_command(command="echo $PWD $A", id="lasting").data.output == "/usr 1\n"


def test_it_types_to_a_command(aio):
    name = aio.shell.exec_command(command="tr a-z A-Z", async_mode=True).data.session_id
    aio.shell.write_to_process(id=name, input="hello", press_enter=True)
    aio.shell.write_to_process(id=name, input="\x04", press_enter=False)
    assert aio.shell.wait_for_process(id=name).data.status == "completed"
    assert aio.shell.view(id=name).data.output == "HELLO\n"
    assert not aio.shell.write_to_process(id=name, input="late", press_enter=True).success


def test_long_output_is_cut_unless_it_asks_for_all(aio):
    cut = aio.shell.exec_command(command="seq 99999").data.output
    assert (cut[:2], cut[-6:], len(cut) < 30_100) == ("1\n", "99999\n", True)
    whole = aio.shell.exec_command(command="seq 99999", truncate=False).data.output
    assert len(whole.split()) == 99999


@pytest.fixture(scope="module")
def tree(aio):
    for name, text in {"a.py": "one\nTwo\nthree\n", "sub/b.py": "two\n", ".c.txt": ""}.items():
        aio.file.write_file(file=f"tree/{name}", content=text)
    return "/workspace/tree"


def test_it_lists_and_finds(aio, tree):
    def names(reply):
        return [one.name for one in reply.data.files]

    assert names(aio.file.list_path(path=tree)) == [".c.txt", "a.py", "sub"]
    deep = aio.file.list_path(path=tree, recursive=True, file_types=[".py"], sort_desc=True)
    assert (names(deep), deep.data.file_count) == (["sub", "b.py", "a.py"], 2)
    found = aio.file.find_files(path=tree, glob="*.py").data.files
    assert found == [f"{tree}/a.py", f"{tree}/sub/b.py"]
    assert names(aio.file.glob_files(path=tree, pattern="**", exclude=["sub"])) == ["a.py"]
    least = aio.file.glob_files(path=tree, pattern="**/*.py", sort_by="size", max_results=1)
    assert (names(least), least.data.truncated) == (["b.py"], True)


@pytest.mark.container
def test_it_searches(aio, tree):
    found = aio.file.search_in_file(file=f"{tree}/a.py", regex="(?<=T)wo").data
    assert (found.matches, found.line_numbers) == (["Two"], [1])
    ask = {"path": tree, "pattern": "two", "case_insensitive": True, "max_results": 1}
    page = aio.file.grep_files(**ask, context_before=1, context_after=1).data
    (one,) = page.matches
    assert (one.context_before, one.line_number, one.context_after) == (["one"], 2, ["three"])
    assert page.truncated
    assert aio.file.grep_files(**ask, offset=1).data.matches[0].file == f"{tree}/sub/b.py"
    assert "unclosed" in aio.file.grep_files(path=tree, pattern="(").message


def test_it_edits_and_undoes(aio):
    def edit(command, **rest):
        return aio.file.str_replace_editor(command=command, path="new/e.txt", **rest)

    assert edit("create", file_text="a\r\na\n").data.prev_exist is False
    assert "2 times" in edit("str_replace", old_str="a", new_str="b").message
    edit("str_replace", old_str="a", new_str="b", replace_mode="LAST")
    assert edit("insert", insert_line=1, new_str="m").data.new_content == "a\r\nm\nb\n"
    assert edit("view", view_range=[2, -1]).data.output == "     2\tm\n     3\tb\n"
    assert "new/e.txt" in aio.file.str_replace_editor(command="view", path=".").data.output
    edit("undo_edit")
    edit("undo_edit")
    done = aio.file.replace_in_file(file="new/e.txt", old_str="a", new_str="é").data
    assert done.replaced_count == 2
    assert aio.file.read_file(file="new/e.txt").data.content == "é\r\né\n"


def test_it_uploads_and_downloads(aio):
    content, path = bytes(range(256)) * 5000 + b"\r\n--", "/workspace/up/é &?.bin"
    sent = aio.file.upload_file(file=content, path=path).data
    assert (sent.file_path, sent.file_size) == (path, len(content))
    assert b"".join(aio.file.download_file(path=path)) == content
    assert aio.file.upload_file(file=("named", b"")).data.file_path == "/tmp/named"


def test_a_syntax_error_is_about_the_command_alone(aio):
    done = aio.shell.exec_command(command="echo 'open").data
    assert (done.exit_code, len(done.output.splitlines())) == (2, 1), done.output


@pytest.mark.parametrize("command", ["create", "insert"])
def test_an_undo_spares_what_was_written_since(aio, command):
    edit, path = aio.file.str_replace_editor, f"/tmp/since-{command}"
    edit(command="create", path=path, file_text="1\n")
    if command == "insert":
        edit(command="insert", path=path, insert_line=1, new_str="2")
    aio.shell.exec_command(command=f"echo later >>{path}")
    assert "has changed since" in edit(command="undo_edit", path=path).message
    assert aio.file.read_file(file=path).data.content.endswith("later\n")
