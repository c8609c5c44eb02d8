"""What a command finds around it: its folder, its home, its PATH and its memory."""

import pytest

from noeta_sandbox import NativeExecEnv, Sandbox
from tests.support.stock import WORKSPACE, allocate

once = pytest.mark.sites("process")


@pytest.fixture
def fresh(provider):
    return allocate(provider)


@pytest.fixture(params=["run", "stock", "native"])
def way(request):
    """Runs a script in one of the three ways, and gives its exit code and all its output."""

    def run(box, script):
        if request.param == "run":
            with Sandbox(box.handle) as sandbox:
                done = sandbox.run(script, timeout=60)
            return done.exit_code, (done.stderr + done.stdout).decode()
        env = box.env if request.param == "stock" else NativeExecEnv(box.handle)
        done = env.run_argv(["bash", "-c", script], cwd=WORKSPACE, timeout_s=60, output_cap=9999)
        return done.returncode, (done.stderr + done.stdout).decode()

    return run


@pytest.mark.parametrize(
    ("harm", "cause", "remedy"),
    [
        ("chmod 000 /workspace", "Permission denied", "chmod u+rwx /workspace"),
        pytest.param("rm -rf /workspace", "No such file", "mkdir /workspace", marks=once),
    ],
)
@pytest.mark.sites("process", "docker")
def test_a_command_can_mend_the_workspace(fresh, way, harm, cause, remedy):
    assert way(fresh, harm) == (0, "")
    code, output = way(fresh, 'touch astray 2>&-; echo "$? holds [$(ls -A)]"')
    assert (code, output.splitlines()[1:]) == (0, ["1 holds []"])
    assert cause in output
    assert f"`{remedy}`" in output
    assert way(fresh, remedy)[0] == 0
    assert way(fresh, "pwd") == (0, "/workspace\n")


@once
def test_without_a_workspace_a_named_folder_fails_and_reads_stay_exact(fresh):
    fresh.out("echo kept >/tmp/kept; chmod 000 /workspace")
    assert fresh.env.read_bytes(WORKSPACE.parent / "tmp/kept") == b"kept\n"
    search = fresh.env.run_argv(["find", "."], cwd=WORKSPACE, timeout_s=60, output_cap=999)
    assert search.returncode == 1
    with Sandbox(fresh.handle) as sandbox:
        for cwd, error in [("/workspace", PermissionError), ("/absent", FileNotFoundError)]:
            with pytest.raises(error):
                sandbox.run("true", cwd=cwd)
        job = sandbox.jobs.start(["chmod", "755", "/workspace"])
        assert sandbox.jobs.wait(job).exit_code == 0
        assert b"cannot be entered" in sandbox.jobs.read(job).data


@once
def test_a_tilde_is_the_home_folder(fresh, tmp_path):
    (tmp_path / "sent").write_text("sent")
    with Sandbox(fresh.handle) as sandbox:
        files = sandbox.files
        files.write("~/a/x", "native")
        files.mkdir("~/b")
        files.upload(tmp_path, "~/b")
        files.download("~/a", tmp_path / "back")
        assert (tmp_path / "back/x").read_bytes() == files.read("~/a/x") == b"native"
        assert files.stat("~").path == "/home/agent"
        assert [entry.path for entry in files.list("~/b")] == ["/home/agent/b/sent"]
        assert files.glob("*/x", "~") == ["/home/agent/a/x"]
        assert sandbox.run("pwd", cwd="~/b").stdout == b"/home/agent/b\n"
        files.remove("~/b", recursive=True)
        fresh.post("/v1/file/write", {"file": "~/y", "content": "stock"})
        assert fresh.post("/v1/file/read", {"file": "~/y"}).json()["data"]["content"] == "stock"
        assert fresh.out("ls ~ /workspace").split() == ["/home/agent:", "a", "y", "/workspace:"]
        for name in ("./~", "~lock", "sub/~/x"):
            files.write(name, "plain")
        assert fresh.out("cat ./~ ./~lock sub/~/x") == "plain" * 3


@once
def test_a_pull_takes_a_folder_named_tilde_from_the_workspace(make_provider, tmp_path):
    with make_provider(share_files=False).sandbox(workspace=tmp_path) as sandbox:
        sandbox.run("mkdir ./~; echo work >./~/x; echo home >~/x")
        sandbox.pull()
        assert (tmp_path / "~/x").read_text() == "work\n"


@pytest.mark.sites("docker", "remote")
def test_a_command_that_is_killed_for_memory_says_so_and_no_other_does(provider, way):
    box = allocate(provider, resources={"memory": "96m"})
    for script, expected in [("tail /dev/zero", 137), ("tail /dev/zero || exit 2", 2)]:
        code, output = way(box, script)
        assert code == expected
        assert "Out of memory" in output
        assert "limit of 96 MiB" in output
    code, output = way(box, "kill -9 $$")
    assert (code, "memory" in output) == (137, False)
