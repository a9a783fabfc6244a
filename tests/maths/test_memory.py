import subprocess
import sys

import pytest

from ppdm_mpi.maths.memory import available_bytes

MB = 1 << 20
V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"
NO_LIMIT = 9223372036854771712


@pytest.mark.parametrize(
    ("cgroup", "files", "free"),
    [
        ("0::/job", {f"{V2}/job/memory.max": "max"}, 900),
        ("0::/job", {f"{V2}/job/memory.max": 500 * MB, f"{V2}/job/memory.current": 450 * MB}, 50),
        ("0::/job", {f"{V2}/job/memory.max": 500 * MB, f"{V2}/job/memory.current": 501 * MB}, 0),
        (
            "0::/job/step",
            {
                f"{V2}/job/step/memory.max": "max",
                f"{V2}/job/memory.max": 500 * MB,
                f"{V2}/job/memory.current": 450 * MB,
                f"{V2}/job/memory.stat": f"anon 5\ninactive_file {300 * MB}\nactive_file {20 * MB}",
            },
            370,
        ),
        ("4:memory:/job\n0::/", {f"{V1}/job/memory.limit_in_bytes": NO_LIMIT}, 900),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job/step\n0::/",
            {
                f"{V1}/slurm/job/step/memory.limit_in_bytes": NO_LIMIT,
                f"{V1}/slurm/job/memory.limit_in_bytes": 400 * MB,
                f"{V1}/slurm/job/memory.usage_in_bytes": 300 * MB,
                f"{V1}/slurm/job/memory.stat": f"inactive_file 1\ntotal_inactive_file {100 * MB}",
            },
            200,
        ),
        ("4:memory:/docker/as-the-host-names-it", {f"{V1}/memory.limit_in_bytes": 64 * MB}, 64),
    ],
)
def test_a_cgroup_leaves_its_limit_less_what_is_in_use(tmp_path, cgroup, files, free):
    machine = {"proc/meminfo": "MemTotal: 2000000 kB\nMemAvailable:  921600 kB", "proc/self/cgroup": cgroup}
    for name, text in (machine | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_bytes(tmp_path) == free * MB


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_address_space_in_use_is_not_free():
    code = (
        "import resource; from ppdm_mpi.maths.memory import available_bytes as free;"
        "resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20));"
        "before = free(); held = bytes(100 << 20); print((before - free()) >> 20)"
    )
    assert 100 <= int(subprocess.check_output([sys.executable, "-c", code])) <= 102
