# SPDX-License-Identifier: MIT
# Each folder adds entries of the form 'name': [sources, dependencies besides proto].
unit_tests = {}


foreach name, parts : unit_tests
  test(name, executable('test_' + name, parts[0], dependencies: [proto, cmocka, parts[1]]),
    suite: 'unit', protocol: 'tap', env: test_env, timeout: 120)
endforeach
