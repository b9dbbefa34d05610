# SPDX-License-Identifier: MIT
machine_trees = declare_dependency(sources: files('tree.c'), include_directories: '.')
executable('show_plan', 'show_plan.c', dependencies: [proto, machine_trees])
