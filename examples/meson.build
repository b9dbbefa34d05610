# SPDX-License-Identifier: MIT
executable('watch', 'watch.c', dependencies: libdsd_dep)

# What ./dev demo samples, built as the tutorial builds it.
foreach name, args : {'orders': [], 'orders-fixed': ['-DFIXED']}
  executable(name, 'orders.c', c_args: ['-O2', '-g', args], dependencies: dependency('threads'),
    override_options: ['b_sanitize=none'])
endforeach
