"""numpy's functions, built from TensorFlow's ops and only for dtypes that it has kernels for.

Each has numpy's signature, as far as it goes, and numpy's values and dtypes.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
