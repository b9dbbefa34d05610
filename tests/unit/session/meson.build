# SPDX-License-Identifier: MIT
unit_tests += {
  'session_steer': [files('test_steer.c'), [daemon]],
}
unit_tests += {'session_timer': [files('test_timer.c'), daemon]}
