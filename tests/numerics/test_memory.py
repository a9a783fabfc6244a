import subprocess
import sys

import pytest

from ppdm_mpi.errors import InputError, explained
from ppdm_mpi.numerics import memory
from ppdm_mpi.numerics.memory import available_bytes
from tests.helpers import finish, start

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
        "import resource; from ppdm_mpi.numerics.memory import available_bytes as free;"
        "resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20));"
        "before = free(); held = bytes(100 << 20); print((before - free()) >> 20)"
    )
    assert 100 <= int(subprocess.check_output([sys.executable, "-c", code])) <= 102


def test_a_refusal_gives_figures_that_tell_need_from_room(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 61_000_000)
    memory.check_memory(60_000_000, "a basis", "Lower it")
    with pytest.raises(InputError, match=r"^a basis needs 78 MB of memory, and 61 MB are free\. Lower it$"):
        memory.check_memory(78_400_000, "a basis", "Lower it")


#: Under a limit, takes all the room but 8 MB at the given moment, and factors a matrix.
CROWDED = """
import resource, sys
import numpy as np, scipy.linalg, threadpoolctl
from ppdm_mpi.numerics import lapack, memory, threads
A = np.eye(300)
resource.setrlimit(resource.RLIMIT_AS, (1 << 34, 1 << 34))
resource.setrlimit(resource.RLIMIT_AS, ((1 << 34) - memory._free_under_ulimits()["-v"] + (200 << 20),) * 2)
take = lambda: bytes(memory.available_bytes() - (8 << 20))
held = sys.argv[1] == "before" and take()
with threads.use_threads(2):
    held = held or take()
    print(list(threads.map_tiles(lambda *_: lapack.cholesky(A @ A), 2, 1)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    ("moment", "said"), [("before", "free under `ulimit -v`"), ("after", "[True, True]")]
)
def test_blas_is_never_left_without_its_buffer(moment, said):
    done = finish(start([sys.executable, "-c", CROWDED, moment]), timeout=60)
    assert said in done.stdout + done.stderr


@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_a_limit_below_what_the_libraries_need_is_refused_before_they_load(flag):
    done = finish(start(["sh", "-c", f"ulimit {flag} 200000; exec {sys.executable} -m ppdm_mpi demo"]))
    assert done.returncode == 2 and done.stderr.startswith(f"Error: `ulimit {flag}` allows 205 MB")


def test_a_library_or_thread_that_finds_no_room_is_no_unexpected_error():
    for error in (ImportError("a.so: failed to map segment"), RuntimeError("can't start new thread")):
        assert str(explained(error, "reading")).startswith("out of memory or threads while reading")
