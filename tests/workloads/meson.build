# SPDX-License-Identifier: MIT
# Programs with known answers. Sanitizers would add faults and mappings of their own.
workloads = [
  'wordcount',
  'contenders',
  'faulter',
  'mapper',
  'pages',
]

foreach name : workloads
  executable(name, name + '.c', dependencies: dependency('threads'),
    override_options: ['b_sanitize=none'])
endforeach
