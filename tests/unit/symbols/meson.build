# SPDX-License-Identifier: MIT
unit_tests += {'symbols': [files('test_symbols.c'), [symbols]]}
unit_tests += {'symbols_space': [files('test_space.c'), [symbols]]}
unit_tests += {'symbols_cfi': [files('test_cfi.c'), [symbols]]}
