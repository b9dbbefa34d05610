# SPDX-License-Identifier: MIT
embed = [find_program('python3'), files('embed.py')]

proto_sources += files('openrpc.c')
proto_sources += custom_target(input: 'openrpc.json', output: 'openrpc.inc',
  command: [embed, '--minify', '@INPUT@', '@OUTPUT@'])

install_data('openrpc.json', 'record.schema.json', install_dir: get_option('datadir') / 'dsd')
