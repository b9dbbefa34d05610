# SPDX-License-Identifier: MIT
# Each folder adds to these, and the top folder links dsctl from them.
client_includes = include_directories('.')
dsctl_sources = []
dsctl_deps = [proto]

subdir('libdsd')
subdir('preload')
subdir('ui')
subdir('symbols')
subdir('input')
subdir('analysis')
subdir('export')
subdir('dsctl')
