# SPDX-License-Identifier: MIT
"""Fill the cache ahead of the tests."""

import argparse
import sys

from . import BuildError, Kernel, Unavailable, chosen_series, debian_root


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m harness", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("kernels", help="download and unpack the kernels")
    verbs.add_parser("image", help="make the Debian image")
    modules = verbs.add_parser("modules", help="build modules for each kernel, free of warnings")
    modules.add_argument("folders", nargs="*", metavar="FOLDER")
    modules.add_argument("--make", action="append", default=[], help="an argument for make")
    options = parser.parse_args()

    kernels = [Kernel(series) for series in chosen_series()]
    if options.verb == "image":
        debian_root()
    elif options.verb == "modules":
        for kernel in kernels:
            for folder in options.folders:
                kernel.build(folder, make=options.make)


try:
    main()
except (BuildError, Unavailable, ValueError) as error:
    sys.exit(str(error))
