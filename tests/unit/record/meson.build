# SPDX-License-Identifier: MIT
unit_tests += {
  'record_cgroup_names': [files('test_cgroup_names.c'), []],
  'record_encode': [files('test_encode.c', 'random_record.c'), []],
  'record_parse': [files('test_parse.c', 'random_record.c'), []],
  'record_where': [files('test_where.c', 'random_record.c'), []],
}
