# SPDX-License-Identifier: MIT
proto_sources += files('x86.c')
