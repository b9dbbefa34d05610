# SPDX-License-Identifier: MIT
unit_tests += {
  'base_containers': [files('test_containers.c'), []],
  'base_span_tree': [files('test_span_tree.c'), []],
  'base_text': [files('test_text.c'), []],
  'base_units': [files('test_units.c'), []],
}
