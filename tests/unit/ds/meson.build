# SPDX-License-Identifier: MIT
unit_tests += {
  'ds_dump': [files('test_dump.c'), []],
  'ds_memory': [files('test_memory.c'), []],
  'ds_pebs': [files('test_pebs.c'), []],
}
