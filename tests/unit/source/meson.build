# SPDX-License-Identifier: MIT
unit_tests += {
  'source_ring': [files('test_ring.c'), [daemon]],
  'source_shortfall': [files('test_shortfall.c'), [daemon]],
}
