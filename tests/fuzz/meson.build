# SPDX-License-Identifier: MIT
fuzz_names = ['bts', 'config', 'event', 'heap', 'pebs', 'reader', 'ring', 'rpc', 'saved', 'types',
  'unwind', 'where']
heap_tracker = declare_dependency(sources: heap_tracker_sources,
  include_directories: client_includes, dependencies: proto)
fuzz_deps = {'heap': heap_tracker, 'unwind': symbols, 'types': analysis}
fuzz_common = static_library('fuzz_common', 'fuzz.c', dependencies: [proto, machine_trees],
  build_by_default: false)

# Only the build of `./dev fuzz` can link the targets. Any other just tells clang-tidy of them.
if '-fsanitize=fuzzer-no-link' not in get_option('c_args')
  foreach name : fuzz_names
    static_library('fuzz_' + name, name + '.c', dependencies: fuzz_deps.get(name, daemon),
      build_by_default: false)
  endforeach
  subdir_done()
endif

# What would reach the kernel, or other processes, is replaced in rpc.c.
rpc_wraps = []
foreach name : ['poller_survey', 'open64', 'opendir', 'peer_identify', 'perf_event_open', 'perf_open',
    'file_open_pidfd', 'account_name_step', 'privilege_drop', 'server_new']
  rpc_wraps += '-Wl,--wrap=' + name
endforeach

fuzz_programs = []
foreach name : fuzz_names
  fuzz_programs += executable('fuzz_' + name, name + '.c',
    dependencies: fuzz_deps.get(name, daemon),
    link_with: fuzz_common, link_args: ['-fsanitize=fuzzer', name == 'rpc' ? rpc_wraps : []])
endforeach
alias_target('fuzzers', fuzz_programs)

foreach name : ['rpc', 'event', 'where', 'config', 'perfdata', 'ring', 'pebs', 'bts', 'dump',
    'recording', 'saved', 'heap', 'types', 'unwind']
  test(name, python, args: [files('run.py'), '--short', name], suite: 'fuzz', env: test_env,
    timeout: 300)
endforeach
