# SPDX-License-Identifier: MIT
# The harness compiles its own copy of the plugin. This one is for the warnings and for clang-tidy.
shared_module('pmu',
  files('amd.c', 'bts.c', 'cache.c', 'chaos.c', 'control.c', 'counters.c', 'cpuid.c', 'ds.c',
    'events.c', 'instruction.c', 'intel.c', 'layout.c', 'lbr.c', 'pebs.c', 'plugin.c', 'pmi.c',
    'profiles.c', 'tally.c', 'turns.c'),
  override_options: ['b_sanitize=none'])

executable('workload', '../vm/emulator_workload.c', dependencies: dependency('threads'),
  c_args: '-fno-pie', link_args: '-static', override_options: ['b_sanitize=none'])

# It chooses its own kernels, and may have to build QEMU first.
test('emulator', python,
  args: [pytest_args, '--junitxml', junit_dir / 'vm-emulator.xml', files('../vm/test_emulator.py')],
  suite: 'vm', env: test_env, timeout: 2400)
