import os

import pytest

from zrt.framework import cpus

V2 = "0::/pod/app", "/ {top} rw - cgroup2 cgroup2 rw"
V1 = "3:cpuset:/\n2:cpu,cpuacct:/pod/app", "/ {top} rw shared:9 - cgroup cgroup rw,cpu,cpuacct"
V1_CONTAINER = "2:cpu:/docker/1f", "/docker/1f {top} ro - cgroup cgroup rw,cpu"


def v1_files(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("layout", "files", "expected"),
    [
        (V2, {"pod/app/cpu.max": "max 100000\n"}, None),
        (V2, {"pod/app/cpu.max": "250000 100000\n"}, 3),
        (V2, {"pod/app/cpu.max": "800000 100000", "pod/cpu.max": "10000 100000"}, 1),
        (V2, {"other/cpu.max": "100000 100000"}, None),
        (V1, v1_files("pod/app", "-1\n"), None),
        (V1, v1_files("pod/app", "-1\n") | v1_files("pod", "400000\n"), 4),
        (V1_CONTAINER, v1_files(".", "200000\n"), 2),
    ],
)
def test_the_quota_is_the_lowest_of_the_group_and_its_ancestors(tmp_path, layout, files, expected):
    top = tmp_path / "c groups"
    (tmp_path / "cgroup").write_text(layout[0] + "\n")
    mount = layout[1].format(top=str(top).replace(" ", r"\040"))
    (tmp_path / "mountinfo").write_text(f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:9 {mount}\n")
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    assert cpus.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "expected"), [(None, 8), (3, 3), (20, 8)])
def test_the_lesser_of_the_mask_and_the_quota_counts(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(cpus, "cpu_quota", lambda: quota)
    assert cpus.usable_cpus() == expected
