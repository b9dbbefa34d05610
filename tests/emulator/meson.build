# SPDX-License-Identifier: MIT
# The harness compiles its own copy of the plugin. This one is for the warnings and for clang-tidy.
shared_module('pmu',
  files('amd.c', 'bts.c', 'cache.c', 'chaos.c', 'control.c', 'counters.c', 'cpuid.c', 'ds.c',
    'events.c', 'instruction.c', 'intel.c', 'layout.c', 'lbr.c', 'pebs.c', 'plugin.c', 'pmi.c',
    'profiles.c', 'tally.c', 'turns.c'),
  override_options: ['b_sanitize=none'])
