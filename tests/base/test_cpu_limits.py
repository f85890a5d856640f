import pytest
from joblib import Parallel, delayed, parallel_config

from voisin.base import cpu_limits
from voisin.base.threads import count_jobs


def test_joblib_worker_respects_inner_thread_limit():
    with parallel_config(backend="loky", inner_max_num_threads=1):
        assert Parallel(2)(delayed(count_jobs)(n_jobs) for n_jobs in (None, -1, 3)) == [1, 1, 3]


@pytest.mark.parametrize(
    ("cgroups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/pod", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cgroup_quota_limits_default_job_count(cgroups, files, expected, tmp_path, monkeypatch):
    for name, content in (files | {"process_cgroup": cgroups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cpu_limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpu_limits, "_PROCESS_CGROUP_FILE", tmp_path / "process_cgroup")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert count_jobs(None) == expected
