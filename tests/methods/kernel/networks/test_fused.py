import functools
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ppdm_mpi.methods.kernel.networks import fused
from ppdm_mpi.methods.kernel.networks.tiles import Tiles

ROOT = Path(__file__).parents[4]
SOURCE = ROOT / "ppdm_mpi/methods/kernel/networks/_fused.c"
INCLUDE = f"-I{sysconfig.get_path('include')}"
TWINS = ["NumPy", *fused.INSTRUCTION_SETS]

compiled = pytest.mark.skipif(not fused.INSTRUCTION_SETS, reason="the fused kernel was not compiled")


def points(X, dtype):
    X = X.astype(dtype)
    return np.c_[X, -0.5 * np.square(X).sum(axis=1)]


def twin(name, centres, laplace):
    return Tiles(centres, laplace) if name == "NumPy" else fused.FusedTiles(centres, laplace, name)


def matrix(tiles, rows):
    K = np.full((len(rows), len(tiles.centres)), np.nan)
    for some, columns, tile in tiles.of(rows, len(tiles.centres)):
        K[some, columns] = tile
    return K


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    rows=st.sampled_from([0, 1, 3, 16, 17, 131]),
    centres=st.sampled_from([1, 15, 64, 65, 513, 2100]),
    depth=st.sampled_from([0, 1, 2, 7, 33]),
    outputs=st.sampled_from([1, 3, 4, 5, 17, 33]),
    laplace=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_every_twin_equals_the_naive_kernel_on_odd_shapes(rows, centres, depth, outputs, laplace, dtype):
    rng = np.random.default_rng(rows + centres)
    X, Z = (rng.normal(size=(count, depth)) / max(depth, 1) ** 0.5 for count in (rows, centres))
    X[:1] = Z[:1]
    X, Z = points(X, dtype), points(Z, dtype)
    W, Y, w = rng.normal(size=(centres, outputs)), rng.normal(size=(rows, outputs)), rng.random(rows)
    distances = cdist(X[:, :-1], Z[:, :-1])
    K = np.exp(-distances if laplace else -0.5 * distances**2)
    errors = w[:, None] * (Y - K @ W)
    for name in TWINS:
        tiles = twin(name, Z, laplace)
        found = (
            matrix(tiles, X),
            tiles.times(X, W),
            tiles.transposed_times(X, Y),
            *tiles.residuals(X, W, Y, w),
        )
        sizes = 1, centres**0.5, rows**0.5, centres**0.5, rows * centres**0.5
        for result, wanted, size in zip(found, (K, K @ W, K.T @ Y, errors, K.T @ errors), sizes, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=0, atol=60 * np.finfo(dtype).eps * size)


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_exponential_keeps_its_digits_down_to_underflow(name, dtype):
    limits = np.finfo(dtype)
    X = points(np.r_[np.linspace(0, -np.log(limits.tiny) - 1, 3001), 800, 1e15][:, None], dtype)
    K, r = matrix(twin(name, points(np.zeros((1, 1)), dtype), True), X)[:, 0], X[:-2, 0].astype(float)
    assert (np.abs(K[:-2] / np.exp(-r) - 1) < limits.eps * (3 + r)).all()
    assert (K[0], K[-2], K[-1]) == (1, 0, 0)
    assert dtype(limits.tiny) / 2 > 0, "subnormal numbers must be switched on again"


@compiled
def test_arrays_that_do_not_fit_are_refused():
    rows, panels, tile = np.zeros((4, 3)), np.zeros((1, 3, 64)), np.zeros((4, 64))
    block, weights, scores = np.zeros((16, 64)), np.zeros((4, 64)), np.zeros((4, 4))
    for arrays in [
        (rows[:3], panels, tile[:3]),
        (rows, panels[:, :2], tile),
        (rows, panels, tile[:2]),
        (rows, panels, None),
        (None, panels, tile),
        (rows, panels.astype(np.float32), tile),
        (rows.astype(int), panels.astype(int), tile.astype(int)),
        (rows, panels, tile, weights, None, scores, None),
        (rows, panels, block, weights[:2], None, scores, None),
        (rows, panels, block, weights, None, scores, weights),
    ]:
        with pytest.raises(ValueError, match="do not fit"):
            fused._fused.evaluate(0, False, 0.0, *arrays)
    with pytest.raises(ValueError, match="do not fit"):
        fused._fused.evaluate(len(fused.INSTRUCTION_SETS), False, 0.0, rows, panels, tile)


@compiled
def test_the_environment_can_ask_for_numpy(monkeypatch):
    monkeypatch.setenv("PPDM_FUSED", "1")
    assert type(fused.tiles_for(np.zeros((2, 2)), False)) is fused.FusedTiles
    assert fused.in_use().startswith("fused")
    monkeypatch.setenv("PPDM_FUSED", "0")
    assert type(fused.tiles_for(np.zeros((2, 2)), False)) is Tiles
    assert fused.in_use().startswith("NumPy")


@pytest.fixture
def checkout(tmp_path):
    """A copy of the sources, without a compiled kernel."""
    shutil.copytree(ROOT / "ppdm_mpi", tmp_path / "ppdm_mpi", ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "setup.cfg", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def python(folder, *arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": str(folder), "PPDM_FUSED": "1", **environment}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_without_a_compiler_the_build_goes_on_and_numpy_runs(checkout):
    pytest.importorskip("setuptools")
    python(checkout, "setup.py", "build", "--build-lib", "built", CC="no-such-compiler")
    script = """
import numpy as np
from ppdm_mpi.methods.kernel.networks import fused, kernel
print(kernel.Kernel(np.ones((1, 2)), 1).matrix(np.ones((1, 2))), fused.in_use())
"""
    # Without `site`, an editable installation cannot lend its own compiled kernel.
    found = python(checkout / "built", "-Sc", script, PYTHONPATH=sysconfig.get_path("platlib"))
    assert found.startswith("[[1.]] NumPy, since the fused kernel was not compiled")


#: Prints the kernel in use, e⁻², and whether a number below the normal range survives the import.
AFTER_A_BUILD = """
import numpy as np
from ppdm_mpi.methods.kernel.networks import fused, kernel
assert fused._fused.__file__.startswith(__import__("os").getcwd())
value = kernel.Kernel(np.zeros((1, 1)), 1).matrix(np.full((1, 1), 2.0))[0, 0]
print(f"{value:.5f}", float("1e-300") / 1e10 > 0, fused.in_use())
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_fast_math_in_the_environment_does_not_reach_the_kernel(checkout):
    pytest.importorskip("setuptools")
    unsafe = {"CC": "gcc -funsafe-math-optimizations", "CFLAGS": "-Ofast", "LDFLAGS": "-ffast-math"}
    python(checkout, "setup.py", "build_ext", "--inplace", **unsafe)
    assert python(checkout, "-c", AFTER_A_BUILD).startswith("0.13534 True fused")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_kernel_that_was_built_with_fast_math_all_the_same_is_not_used(checkout):
    built = checkout / "ppdm_mpi/methods/kernel/networks/_fused.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-O1", "-ffast-math", INCLUDE, SOURCE, "-o", built], check=True
    )
    found = python(checkout, "-c", AFTER_A_BUILD)
    assert found.startswith("0.13534 True NumPy, since the fused kernel was miscompiled")


@compiled
def test_a_wrong_kernel_gives_way_to_numpy_with_a_word(monkeypatch, capsys):
    evaluate = fused._fused.evaluate
    monkeypatch.setenv("PPDM_FUSED", "1")
    monkeypatch.setattr(fused, "_is_right", functools.cache(fused._is_right.__wrapped__))
    monkeypatch.setattr(fused._fused, "evaluate", lambda kind, laplace, *rest: evaluate(kind, False, *rest))
    assert [type(fused.tiles_for(points(np.ones((2, 2)), "d"), True)) for _ in range(2)] == [Tiles] * 2
    assert capsys.readouterr().err.count("miscompiled") == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_twins_agree_under_address_sanitizer(checkout):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_absolute():
        pytest.skip("needs gcc's AddressSanitizer")
    built = checkout / "ppdm_mpi/methods/kernel/networks/_fused.so"
    flags = ["-shared", "-fPIC", "-O0", "-fsanitize=address", "-Wall", "-Wextra", "-Werror", INCLUDE]
    subprocess.run(["gcc", *flags, SOURCE, "-o", built], check=True)
    script = f"""
import runpy
import numpy as np
from ppdm_mpi.methods.kernel.networks import fused
assert fused._fused.__file__ == {str(built)!r}
# The sanitizer guards the ends of an allocation, so arrays must have no slack for alignment.
fused.FusedTiles._empty = lambda self, *shape: np.empty(shape, self.dtype)
tests = runpy.run_path({__file__!r})
tests["test_every_twin_equals_the_naive_kernel_on_odd_shapes"]()
tests["test_arrays_that_do_not_fit_are_refused"]()
"""
    python(checkout, "-c", script, LD_PRELOAD=runtime, ASAN_OPTIONS="detect_leaks=0")
