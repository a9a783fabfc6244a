"""Speed, memory and accuracy beside the peers. Run `python -m benchmarks --help`."""

import os

# These would hold OpenBLAS to a fixed, older kernel. They go before NumPy loads, for all contenders.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
