# SPDX-License-Identifier: MIT
# Programs that tests copy into a guest: NAME.c becomes tests/vm/NAME in the build folder.
vm_programs = [
  'cgroup_workload',
  'module_exerciser',
  'kmod_workload',
  'nested',
  'pmu_probe',
]

# test_NAME.py, with the kernels that it runs on. Each pair is one test to meson, and one core's
# work. They start in this order, so the longest come first.
both_kernels = ['6.1', '6.12']
vm_tests = {
  'service': ['6.12'],
  'kmod': ['6.12'],
  'kmod_profiles': ['6.12'],
  'module': ['6.1'],
  'module_nmi': ['rt'],
  'module_device': ['newest'],
  'live': both_kernels,
  'remaps': ['6.1'],
  'cgroups': ['6.12'],
  'live_wide': ['6.12'],
  'harness': ['6.12'],
  'access': ['6.12'],
  'types': ['6.12'],
  'heap': ['6.12'],
  'unwind': ['6.12'],
}

foreach name : vm_programs
  executable(name, name + '.c', dependencies: dependency('threads'),
    include_directories: include_directories('../../proto'),
    override_options: ['b_sanitize=none'])
endforeach

# Tests take its addresses from its symbols.
executable('accesses', 'accesses.c', dependencies: dependency('threads'), c_args: '-fno-pie',
  link_args: '-no-pie', override_options: ['b_sanitize=none', 'b_pie=false'])

# These name their own CPUs and kernels. Each part is one core's work, and boots each CPU once.
pmu_tests = files('test_pmu.py', 'test_pmu_batches.py', 'test_pmu_bts.py',
  'test_pmu_neighbours.py', 'test_pmu_reports.py')
first_part = 'icelake or zen4'
foreach part, cpus : {'pmu-1': first_part, 'pmu-2': 'not (' + first_part + ')'}
  test(part, python,
    args: [pytest_args, '--junitxml', junit_dir / 'vm-' + part + '.xml', '-k', cpus, pmu_tests],
    suite: 'vm', env: test_env, timeout: 2400)
endforeach

foreach name, kernels : vm_tests
  foreach kernel : kernels
    id = name + '-' + kernel
    test(id, python,
      args: [pytest_args, '--junitxml', junit_dir / 'vm-' + id + '.xml', '--kernel', kernel,
        files('test_' + name + '.py')],
      suite: 'vm', env: test_env, timeout: 2400)
  endforeach
endforeach
