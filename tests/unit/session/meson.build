# SPDX-License-Identifier: MIT
unit_tests += {
  'session_rate_control': [files('test_rate_control.c'), [daemon]],
}
unit_tests += {'session_timer': [files('test_timer.c'), daemon]}
unit_tests += {'history_pack': [files('test_pack.c', '../record/random_record.c'), daemon]}
