# SPDX-License-Identifier: MIT
unit_tests += {
  'record_encode': [files('test_encode.c', 'random_record.c'), []],
  'record_parse': [files('test_parse.c', 'random_record.c'), []],
  'record_where': [files('test_where.c', 'random_record.c'), []],
}
