# SPDX-License-Identifier: MIT
# All stays under the prefix: systemd and udev search both /usr/lib and /usr/local/lib.
unit_dir = 'lib/systemd/system'
helper_dir = get_option('libexecdir') / 'dsd'

foreach unit : ['dsd.service', 'dsd-kmod.service']
  configure_file(input: unit + '.in', output: unit, install_dir: unit_dir, configuration: {
    'bindir': get_option('prefix') / get_option('bindir'),
    'helperdir': get_option('prefix') / helper_dir,
  })
endforeach
install_data('dsd.socket', install_dir: unit_dir)
install_data('dsd-kmod', install_dir: helper_dir, install_mode: 'rwxr-xr-x')
install_data('dsd.sysusers', rename: 'dsd.conf', install_dir: 'lib/sysusers.d')
install_data('70-dsd.rules', install_dir: 'lib/udev/rules.d')

# The config is an example here, so that an install never overwrites the one in /etc.
install_data('dsd.conf', 'monitoring/alerts.yml', 'monitoring/dashboard.json',
  install_dir: get_option('datadir') / 'dsd')
