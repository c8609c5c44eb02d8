import json
import subprocess

import pytest

from tests.support.process_cli import PROGRAM
from tests.support.process_engine import ProcessProvider
from tests.support.providers import cleaned_up
from tests.support.provisioners import variables


@pytest.mark.slow
def test_commands_take_names_and_labels(process_engine, tmp_path):
    def cli(*arguments, code=0):
        env = variables(state_dir=tmp_path / "state")
        done = subprocess.run(
            [*PROGRAM, *arguments], input="", capture_output=True, text=True, env=env
        )
        assert done.returncode == code, done.stderr
        return done.stdout

    name = "review\n412 é"
    (project := tmp_path / "project").mkdir()
    with cleaned_up(ProcessProvider, state_dir=tmp_path / "state", share_files=False) as make:
        provider = make()
        with provider.open(name, workspace=project, labels={"user": "u1"}) as box:
            box.files.write("file", "kept")
        made = json.loads(cli("run", "--keep", "--json", "--label", "q=a=b c", "true"))
        assert cli("ls", "-q", "--label", "q=a=b c").split() == [made["sandbox_id"]]
        _, row = cli("ls", "--label", "user=u1").splitlines()
        assert row.endswith("review 412 é  user=u1")
        cli("ls", "--label", "user", code=2)
        assert cli("exec", name, "cat file") == "kept"
        box.pull()
        assert (project / "file").exists()
        assert cli("rm", name).split() == [box.id]
        cli("pull", name, "--undo")
        assert not (project / "file").exists()
