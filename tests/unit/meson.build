# SPDX-License-Identifier: MIT
# Each folder adds entries of the form 'name': [sources, dependencies besides proto].
unit_tests = {}

subdir('analysis')
subdir('base')
subdir('ds')
subdir('session')
subdir('event')
subdir('perf')
subdir('record')
subdir('source')
subdir('stream')
subdir('symbols')
subdir('threads')


# Judged by exit status: cmocka 1.1.5 prints a skip as `not ok`, a failure to meson's TAP reader.
foreach name, parts : unit_tests
  test(name, executable('test_' + name, parts[0], dependencies: [proto, cmocka, parts[1]]),
    suite: 'unit', env: test_env, timeout: 120)
endforeach
