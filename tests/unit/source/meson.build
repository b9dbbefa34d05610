# SPDX-License-Identifier: MIT
scripted_kernel = declare_dependency(
  link_args: '-Wl,--wrap=job_has_time,--wrap=perf_event_open,--wrap=ioctl,--wrap=read')
unit_tests += {
  'source_bts': [files('test_bts.c'), [daemon]],
  'source_rounds': [files('test_rounds.c'), [daemon, machine_trees, scripted_kernel]],
  'source_ring': [files('test_ring.c'), [daemon]],
  'source_shortfall': [files('test_shortfall.c'), [daemon]],
}
