"""The free memory follows every cgroup that the process is in."""

import pytest

from xpca._backend.cpu import memory

GB = 10**9


@pytest.fixture
def room(tmp_path, monkeypatch):
    def with_cgroups(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
        return memory.free_host_bytes()

    return with_cgroups


def test_a_slurm_jobs_limit_counts_its_other_tasks_but_not_cached_files(room):
    files = {
        "slurm/memory.max": 900 * GB,
        "slurm/job_7/memory.max": 100 * GB + 5000,
        "slurm/job_7/memory.stat": f"anon {99 * GB}\nfile {GB + 4000}\nshmem {GB}",
        "slurm/job_7/step_0/memory.max": "max",
        "slurm/job_8/memory.max": 10,
    }
    assert room("0::/slurm/job_7/step_0/task_0", files) == 5000


def test_a_limit_that_throttles_counts_too(room):
    files = {"unit/memory.high": 100 * GB + 70, "unit/memory.stat": f"anon {100 * GB}"}
    assert room("0::/unit", files) == 70


def test_version_one(room):
    files = {
        "memory/slurm/memory.limit_in_bytes": 100 * GB + 300,
        "memory/slurm/memory.stat": f"rss 0\ntotal_rss {100 * GB}\ntotal_cache 200",
        "memory/slurm/step/memory.limit_in_bytes": 9223372036854771712,
    }
    assert room("5:cpu,cpuacct:/other\n4:memory:/slurm/step\n0::/", files) == 300


def test_a_container_sees_its_own_cgroup_as_the_root(room):
    assert room("0::/docker/4f2a", {"memory.max": 1000}) == 0
