# SPDX-License-Identifier: MIT
e2e_tests = [
  'bench',
  'captures',
  'decode',
  'demo',
  'dev',
  'sampling',
  'books',
  'replay',
  'refusals',
  'rpc',
  'config',
  'lifetime',
  'access',
  'machine',
  'load',
  'many_rings',
  'released',
  'metrics',
  'metrics_http',
  'metrics_units',
  'prometheus',
  'systemd',
  'manual',
  'real_programs',
  'unwind',
  'recordings',
  'report',
  'report_answers',
  'report_sharing',
  'processes',
  'results_kept',
  'diff',
  'top',
  'export',
  'export_html',
  'export_perf',
  'clock',
  'containers',
  'cli',
  'cli_client',
  'library',
  'live_barrier',
  'live_faults',
  'live_history',
  'live_lifetime',
  'live_quotas',
  'fairness',
  'plan',
  'limits',
  'outages',
  'tables',
  'tally',
  'layers',
  'schemas',
  'symbols',
  'symbols_binaries',
  'symbols_live',
  'symbols_memory',
  'types',
  'heap',
  'types_report',
]

# The first builds its own programs, and the second tests the allocator that sanitizers replace.
if get_option('b_sanitize') == 'none'
  e2e_tests = ['install', 'no_memory'] + e2e_tests
endif

foreach name : e2e_tests
  test(name, python,
    args: [pytest_args, '--junitxml', junit_dir / 'e2e-' + name + '.xml',
      files('test_' + name + '.py')],
    suite: 'e2e', env: test_env, timeout: 1800)
endforeach

executable('schema_facts', 'schema_facts.c', dependencies: proto)
executable('daemon_facts', 'daemon_facts.c', dependencies: daemon)
executable('library_probe', 'library_probe.c', dependencies: libdsd_dep)

wrapped = []
foreach name : ['syscall', 'mmap64', 'ioctl', 'open64', 'openat64', 'opendir', 'malloc', 'calloc',
    'realloc', 'dlsym', 'event_add', 'perf_decode_sample',
    'renameat', 'getpwuid_r', 'getgrnam', 'fsync']
  wrapped += '-Wl,--wrap=' + name
endforeach
executable('dsd_faulty', daemon_main, 'faults.c', dependencies: daemon, link_args: wrapped)
