# SPDX-License-Identifier: MIT
executable('ds_decode', 'ds_decode.c', dependencies: proto)
executable('allocator', 'allocator.c', dependencies: proto.partial_dependency(includes: true),
  override_options: ['b_sanitize=none'])
executable('pager', 'pager.c', override_options: ['b_sanitize=none'])
executable('wanderer', 'wanderer.c', c_args: '-fno-omit-frame-pointer',
  override_options: ['b_sanitize=none', 'optimization=0'])
executable('dsd_synthetic', daemon_main, 'synthetic.c', 'idle_cpus.c',
  dependencies: [daemon, machine_trees],
  link_args: ['-Wl,--wrap=read,--wrap=stat64,--wrap=procfs_processes', '-Wl,--wrap=perf_tracker'])
