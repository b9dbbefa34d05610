# SPDX-License-Identifier: MIT
unit_tests += {
  'perf_decode': [files('test_decode.c'), []],
  'perf_reader': [files('test_reader.c'), []],
}
