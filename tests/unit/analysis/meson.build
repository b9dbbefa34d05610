# SPDX-License-Identifier: MIT
report_fixture = files('fixture.c', '../../../client/ui/units.c')
unit_tests += {
  'report_weights': [files('test_weights.c') + report_fixture, [analysis]],
  'diff': [files('test_diff.c') + report_fixture, [analysis]],
  'report_sharing': [files('test_sharing.c') + report_fixture, [analysis]],
}
