# SPDX-License-Identifier: MIT
unit_tests += {
  'ds_dump': [files('test_dump.c'), []],
  'ds_memory': [files('test_memory.c'), []],
  'ds_pebs': [files('test_pebs.c'), []],
  'selftest': [[files('test_selftest.c'), selftest_trials],
    declare_dependency(include_directories: client_includes)],
}
