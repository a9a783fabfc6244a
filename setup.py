"""Builds the fused kernel and the trees' loops. Where that fails, their NumPy twins are used."""

from setuptools import Extension, setup

# These come after the user's CC, CFLAGS and LDFLAGS, and so win. Fast math, which is the default of Intel's
# compilers, would undo the rounding in `exp`. Linked in, it would flush small numbers to 0 in all of Python.
EXACT = ["-O3", "-fno-fast-math", "-fno-unsafe-math-optimizations"]
FLOAT_STATE = "ppdm_mpi/numerics/_float_state.h"

fused = Extension(
    "ppdm_mpi.methods.kernel.networks._fused",
    sources=["ppdm_mpi/methods/kernel/networks/_fused.c"],
    depends=["ppdm_mpi/methods/kernel/networks/_fused_loops.h", FLOAT_STATE],
    libraries=["m"],
    # No -march: the instructions are chosen at run time.
    extra_compile_args=[*EXACT, "-fno-associative-math", "-ffp-contract=fast", "-fno-math-errno", "-g0"],
    extra_link_args=EXACT,
    optional=True,
)

trees = Extension(
    "ppdm_mpi.methods.trees._loops",
    sources=["ppdm_mpi/methods/trees/_loops.c"],
    depends=[FLOAT_STATE],
    libraries=["m"],
    extra_compile_args=[*EXACT, "-fno-associative-math", "-g0"],
    extra_link_args=EXACT,
    optional=True,
)

setup(ext_modules=[fused, trees])
