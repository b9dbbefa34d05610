# SPDX-License-Identifier: MIT
dsctl_deps += dependency('ncursesw')
selftest_trials = files('selftest/judge.c', 'selftest/trial.c')
dsctl_sources += selftest_trials
dsctl_sources += files(
  'args.c',
  'checks.c',
  'control.c',
  'decode.c',
  'details.c',
  'diff.c',
  'doctor.c',
  'events.c',
  'export.c',
  'help.c',
  'main.c',
  'print.c',
  'record.c',
  'report.c',
  'report_run.c',
  'screen.c',
  'selftest/selftest.c',
  'status.c',
  'struct_view.c',
  'top.c',
  'views.c',
)
