# SPDX-License-Identifier: MIT
"""python3 -m harness [FOLDER...]: fetch the kernels, and build these modules for each."""

import sys

from . import BuildError, Kernel, Unavailable, chosen_series

try:
    for series in chosen_series():
        kernel = Kernel(series)
        for folder in sys.argv[1:]:
            kernel.build(folder)
except (BuildError, Unavailable, ValueError) as error:
    sys.exit(str(error))
