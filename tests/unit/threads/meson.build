# SPDX-License-Identifier: MIT
# These run under ThreadSanitizer, and each is built from only the sources that its threads touch.
# Entries have the form 'name': [sources, dependencies besides proto].
thread_tests = {
  'account_name': [files('test_account_name.c', '../../../daemon/core/blocking.c',
      '../../../daemon/access/account.c', '../../../daemon/access/account_name.c'), daemon],
  'blocking': [files('test_blocking.c', '../../../daemon/core/blocking.c'), daemon],
  'linger': [files('test_linger.c', '../../../daemon/source/perf/remap_events.c'),
    [daemon, declare_dependency(link_args: '-Wl,--wrap=perf_event_open,--wrap=close')]],
  'read_ahead': [files('test_read_ahead.c', '../../../client/input/read_ahead.c',
      '../../../client/symbols/held.c'), symbols],
  'maps_reader': [files('test_maps_reader.c', '../../../daemon/core/blocking.c',
      '../../../daemon/target/maps_reader.c', '../../../proto/base/buf.c'), daemon],
}

# It cannot be combined with the other sanitizers.
tsan = get_option('b_sanitize') == 'none' ? ['-fsanitize=thread'] : []

foreach name, parts : thread_tests
  program = executable('test_' + name, parts[0], c_args: tsan, link_args: tsan,
    dependencies: [proto, cmocka, parts[1]])
  test(name, find_program('run.sh'), args: program, suite: 'unit', env: test_env, timeout: 120)
endforeach
