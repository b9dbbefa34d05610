# SPDX-License-Identifier: MIT
cmocka = dependency('cmocka', required: false, disabler: true)
# Debian's packages of pytest and jsonschema are for Debian's Python.
python = find_program('/usr/bin/python3', 'python3', required: false, disabler: true)

test_env = environment({
  'DSD_BUILD': meson.project_build_root(),
  'DSD_SOURCE': meson.project_source_root(),
  'CMOCKA_MESSAGE_OUTPUT': 'TAP',
  'PYTHONDONTWRITEBYTECODE': '1',
})
pytest_args = ['-m', 'pytest', '-q', '-rs', '-p', 'no:cacheprovider']
junit_dir = meson.project_build_root() / 'junit'

subdir('workloads')
subdir('machines')
subdir('unit')
subdir('e2e')
subdir('ports')
subdir('emulator')
subdir('vm')
subdir('bench')
subdir('fuzz')
