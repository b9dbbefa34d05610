# SPDX-License-Identifier: MIT
"""Fill the cache ahead of the tests, or boot a guest."""

import argparse
import sys

from . import (KERNELS, BuildError, GuestError, Kernel, Unavailable, chosen_series, debian_root,
               shell)
from .emulator import hooked_qemu


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m harness", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    kernels = verbs.add_parser("kernels", help="download and unpack the kernels")
    kernels.set_defaults(folders=[])
    verbs.add_parser("image", help="make the Debian image")
    verbs.add_parser("emulator", help="build QEMU for the emulated PMU")
    guest = verbs.add_parser("guest", prog="./dev guest", description=shell.__doc__,
                             help="run a command on the emulated PMU")
    shell.add_arguments(guest)
    modules = verbs.add_parser("modules", help="build modules for each kernel, free of warnings")
    modules.add_argument("folders", nargs="*", metavar="FOLDER")
    modules.add_argument("--make", action="append", default=[], help="an argument for make")
    for verb in (kernels, modules):
        verb.add_argument("--kernel", action="append", choices=KERNELS, help="6.1 and 6.12 if none")

    options, unknown = parser.parse_known_args()
    if options.verb == "guest":
        shell.check_arguments(guest, options, unknown)
        sys.exit(shell.run(options))
    options = parser.parse_args()
    if options.verb == "emulator":
        hooked_qemu()
    elif options.verb == "image":
        debian_root()
    else:
        for kernel in map(Kernel, options.kernel or chosen_series()):
            for folder in options.folders:
                kernel.build(folder, make=options.make)


try:
    main()
except (BuildError, GuestError, Unavailable, ValueError, OSError) as error:
    sys.exit(f"dev: {error}")
except KeyboardInterrupt:
    sys.exit(130)
