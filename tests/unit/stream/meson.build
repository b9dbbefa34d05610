# SPDX-License-Identifier: MIT
unit_tests += {
  'stream_tasks': [files('test_tasks.c'), []],
  'stream_view': [files('test_view.c', '../record/random_record.c'), []],
}
