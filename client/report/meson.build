# SPDX-License-Identifier: MIT
dsctl_deps += dependency('ncursesw')
dsctl_sources += files(
  'analysis.c',
  'branches.c',
  'cast.c',
  'code.c',
  'contention.c',
  'data.c',
  'details.c',
  'limits.c',
  'mem.c',
  'pages.c',
  'report.c',
  'screen.c',
  'sharing.c',
  'sheet.c',
  'source.c',
  'study.c',
  'tally.c',
  'verb_report.c',
  'verb_top.c',
  'views.c',
)
