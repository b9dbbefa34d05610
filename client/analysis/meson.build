# SPDX-License-Identifier: MIT
analysis_sources = files(
  'analysis.c',
  'branches.c',
  'cache_line.c',
  'code.c',
  'contention.c',
  'data.c',
  'diff/diff.c',
  'diff/names.c',
  'diff/noise.c',
  'diff/rows.c',
  'identities.c',
  'limits.c',
  'locks.c',
  'mem.c',
  'page_uses.c',
  'pages.c',
  'paths.c',
  'processes.c',
  'report.c',
  'sharing.c',
  'source.c',
  'tally.c',
  'types/order.c',
  'types/picture.c',
  'types/types.c',
  'unnamed.c',
)

analysis = declare_dependency(
  link_with: static_library('analysis', analysis_sources, dependencies: symbols),
  dependencies: [symbols, cc.find_library('m')])
dsctl_deps += analysis
