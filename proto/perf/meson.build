# SPDX-License-Identifier: MIT
proto_sources += files(
  'decode.c',
  'sideband.c',
)
