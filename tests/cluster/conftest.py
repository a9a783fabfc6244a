import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def isolated():
    """Given the programs needed, the words that run a command in namespaces of its own, or else a skip."""
    words = ["unshare", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]

    def prefix(*programs):
        missing = [program for program in ("unshare", "ip", *programs) if not shutil.which(program)]
        if os.geteuid() != 0:
            reason = "a test cluster needs root"
        elif missing:
            reason = f"a test cluster needs {', '.join(missing)} (Debian: iproute2, slurm-wlm, munge)"
        elif subprocess.run([*words, "true"], capture_output=True).returncode:
            reason = "a test cluster needs namespaces, which this container may not make"
        else:
            return words
        return (pytest.fail if os.environ.get("PPDM_REQUIRE_CLUSTER") else pytest.skip)(reason)

    return prefix


@pytest.fixture(scope="session")
def active_path():
    """PATH as it is with this Python's environment activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
