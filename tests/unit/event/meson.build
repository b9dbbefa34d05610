# SPDX-License-Identifier: MIT
unit_tests += {
  'event_explain': [files('test_explain.c', 'planning.c'), [machine_trees]],
  'event_plan': [files('test_plan.c', 'planning.c'), [machine_trees]],
  'event_spec': [files('test_spec.c'), []],
  'event_syntax': [files('test_syntax.c', 'planning.c'), [machine_trees]],
}
