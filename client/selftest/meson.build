# SPDX-License-Identifier: MIT
selftest_trials = files('tally.c', 'trial.c')
dsctl_sources += [selftest_trials, files('selftest.c')]
