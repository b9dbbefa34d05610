# SPDX-License-Identifier: MIT
unit_tests += {'symbols': [files('test_symbols.c'), [symbols]]}
