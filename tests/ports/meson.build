# SPDX-License-Identifier: MIT
foreach name : ['arm64', 'rpm']
  test(name, python,
    args: [pytest_args, '--junitxml', junit_dir / 'ports-' + name + '.xml',
      files('test_' + name + '.py')],
    suite: 'ports', env: test_env, timeout: 1800)
endforeach
