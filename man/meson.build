# SPDX-License-Identifier: MIT
install_data('completion.bash', rename: 'dsctl',
  install_dir: get_option('datadir') / 'bash-completion/completions')
install_symlink('dsd', pointing_to: 'dsctl',
  install_dir: get_option('datadir') / 'bash-completion/completions')
custom_target('manual', output: 'dsd', build_always_stale: true,
  command: [find_program('python3'), files('manual.py'), meson.project_source_root(), '@OUTPUT@'],
  install: true, install_dir: get_option('datadir') / 'doc')

scdoc = find_program('scdoc', required: false, disabler: true)
# The pages hold what the built dsctl prints.
if not meson.can_run_host_binaries()
  subdir_done()
endif

templates = ['dsctl.1', 'dsd.conf.5', 'dsd-protocol.7', 'dsd.8']
man_sources = []
foreach page : templates
  man_sources += files(page + '.scd')
endforeach
foreach page : ['daemon', 'dsctl', 'protocol', 'records', 'service']
  man_sources += files('../docs' / page + '.md')
endforeach

foreach page : templates
  custom_target(page, input: page + '.scd', output: page, depend_files: man_sources,
    command: [find_program('python3'), files('expand.py'), scdoc, dsctl,
      meson.project_source_root() / 'docs', '@INPUT@', '@OUTPUT@'],
    install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach
