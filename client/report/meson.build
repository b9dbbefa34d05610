# SPDX-License-Identifier: MIT
dsctl_sources += files(
  'analysis.c',
  'cast.c',
  'contention.c',
  'limits.c',
  'report.c',
  'sharing.c',
)
