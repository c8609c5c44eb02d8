"""A machine has one version of cgroups, so here are the files of both."""

import pytest

from noeta_sandbox_tools.core.memory import Memory

V1 = "memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill {}\n", "memory.limit_in_bytes"
V2 = "memory.events", "max 40\noom 7\noom_kill {}\noom_group_kill 0\n", "memory.max"


@pytest.mark.parametrize(
    ("files", "groups", "folder", "limit", "said"),
    [
        (V1, "4:memory:/docker/a\n0::/\n", "memory", 2**26, "limit of 64 MiB"),
        (V1, "4:memory:/docker/a\n", "memory/docker/a", 2**63 - 4096, "The machine"),
        (V2, "0::/\n", "", 2**31, "limit of 2048 MiB"),
        (V2, "0::/pods/a:b\n", "pods/a:b", "max", "The machine"),
    ],
)
def test_the_count_and_the_limit_are_found(tmp_path, files, groups, folder, limit, said):
    (tmp_path / "groups").write_text(groups)
    (own := tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (own / files[2]).write_text(f"{limit}\n")
    memory = Memory(str(tmp_path), str(tmp_path / "groups"))
    for count in (0, 12):
        (own / files[0]).write_text(files[1].format(count))
        assert memory.kills() == count
    assert said in memory.notice()


def test_without_cgroups_nothing_is_counted(tmp_path):
    assert Memory(str(tmp_path), str(tmp_path / "absent")).kills() == 0
