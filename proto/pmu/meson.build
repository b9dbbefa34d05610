# SPDX-License-Identifier: MIT
proto_deps += cc.find_library('pfm', has_headers: 'perfmon/pfmlib.h')
proto_sources += files(
  'batch.c',
  'core.c',
  'describe.c',
  'explain.c',
  'machine.c',
  'needs.c',
  'plan.c',
  'probe.c',
  'resolve.c',
  'sampling.c',
  'syntax.c',
  'terms.c',
  'vendor.c',
)
