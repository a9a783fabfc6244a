"""Speed, memory and accuracy beside the peers. Run `python -m benchmarks --help`."""

import os
import sys

# These would hold OpenBLAS to a fixed, older kernel. They go before NumPy loads, for all contenders.
# In a process that has loaded it, such as the tests', its children would round otherwise than itself.
if "numpy" not in sys.modules:
    for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(_name, None)
