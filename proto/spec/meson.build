# SPDX-License-Identifier: MIT
proto_sources += files(
  'spec.c',
)
