# SPDX-License-Identifier: MIT
dsctl_sources += files(
  'analysis.c',
  'branches.c',
  'code.c',
  'contention.c',
  'data.c',
  'identities.c',
  'limits.c',
  'mem.c',
  'pages.c',
  'report.c',
  'sharing.c',
  'source.c',
  'tally.c',
)
