# SPDX-License-Identifier: MIT
heap_tracker_sources = files('heap/log_reader.c', 'heap/objects.c', 'heap/tracker.c')
dsctl_sources += heap_tracker_sources + preload_program_source
dsctl_sources += files(
  'command.c',
  'exec_stop.c',
  'heap/clock.c',
  'heap/launch.c',
  'input.c',
  'live.c',
  'read_ahead.c',
  'rpc.c',
  'stages/build_ids.c',
  'stages/filter.c',
  'stages/heap.c',
  'stages/symbols.c',
  'stages/tasks.c',
  'stages/unwind.c',
  'stages/warnings.c',
  'stages/window.c',
)
