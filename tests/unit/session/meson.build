# SPDX-License-Identifier: MIT
unit_tests += {
  'session_steer': [files('test_steer.c'), [daemon]],
}
