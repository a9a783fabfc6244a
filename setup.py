"""Builds the fused kernel. Where that fails, installation goes on and the kernel's NumPy twin is used."""

from setuptools import Extension, setup

fused = Extension(
    "ppdm_mpi.maths._fused",
    sources=["ppdm_mpi/maths/_fused.c"],
    depends=["ppdm_mpi/maths/_fused_loops.h"],
    # No -march: the instructions are chosen at run time. No -ffast-math: it would undo the rounding in `exp`.
    extra_compile_args=["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno"],
    optional=True,
)

setup(ext_modules=[fused])
