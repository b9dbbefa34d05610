# SPDX-License-Identifier: MIT
unit_tests += {
  'session_rate_control': [files('test_rate_control.c'), [daemon]],
}
unit_tests += {'session_timer': [files('test_timer.c'), daemon]}
unit_tests += {'history_pack': [files('test_pack.c', '../record/random_record.c'), daemon]}
unit_tests += {'meter_units': [files('test_meter_units.c'),
  [daemon, declare_dependency(link_args: '-Wl,--wrap=cgroup_is_missing')]]}
unit_tests += {'cgroup_paths': [files('test_cgroup_paths.c'), daemon]}
unit_tests += {'table_parts': [files('test_table_parts.c'), daemon]}
unit_tests += {'attach': [files('test_attach.c'), [daemon, declare_dependency(
  link_args: '-Wl,--wrap=merge_step,--wrap=ptrace_access_check,--wrap=job_has_time')]]}
unit_tests += {'policy': [files('test_policy.c'), daemon]}

scripted_args = []
foreach name : ['perf_tracker', 'machine_new_probed', 'procfs_processes', 'hotplug_poll',
    'peer_identify', 'cgroup_events_find', 'account_name_step']
  scripted_args += '-Wl,--wrap=' + name
endforeach
scripted = declare_dependency(sources: files('script.c'), link_args: scripted_args,
  dependencies: [daemon, machine_trees])
unit_tests += {
  'session_states': [files('test_states.c'), scripted],
  'session_barrier': [files('test_barrier.c'), scripted],
  'session_contention': [files('test_contention.c'), scripted],
  'session_waiting': [files('test_waiting.c'), [scripted, declare_dependency(
    link_args: '-Wl,--wrap=cgroup_open,--wrap=cgroup_is_removed,--wrap=cgroup_is_missing')]],
  'delivery': [files('test_delivery.c'), scripted],
  'fairness': [files('test_fairness.c'),
    [scripted, declare_dependency(link_args: '-Wl,--wrap=where_match')]],
  'kernel_names': [files('test_kernel_names.c'),
    [scripted, declare_dependency(link_args: '-Wl,--wrap=fopen64')]],
}
