# SPDX-License-Identifier: MIT
executable('watch', 'watch.c', dependencies: libdsd_dep)
