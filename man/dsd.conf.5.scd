dsd.conf(5) "dsd"
; SPDX-License-Identifier: MIT

# NAME

dsd.conf - config file of the dsd sampling daemon

# SYNOPSIS

_/etc/dsd/dsd.conf_

@section daemon.md The config file

@section dsctl.md SPEC: what to sample

In a *[session NAME]*, write the long option without its dashes, and give a
switch a value: *all-cpus = yes*.

@section daemon.md Limits

# SEE ALSO

*dsd*(8), *dsctl*(1)

A name that ends in _.md_ is a page of the manual, in _share/doc/dsd_ under the prefix.
