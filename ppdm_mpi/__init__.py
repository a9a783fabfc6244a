"""Kernel classifiers and density models, trained across sites that may not pool their data.

__init__.pyi lists the public names. Each is imported on first use, since scikit-learn is slow to load.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
