dsd(8) "dsd"
; SPDX-License-Identifier: MIT

# NAME

dsd - PEBS and BTS sampling daemon

# DESCRIPTION

*dsd* runs sampling sessions for the users of a machine, streams their records
to clients such as *dsctl*(1), and serves metrics to Prometheus.

@text daemon.md

@sections daemon.md

@section service.md Units

@section service.md The module

@section service.md The journal

@section service.md Files

# SEE ALSO

*dsctl*(1), *dsd.conf*(5), *dsd-protocol*(7)

A name that ends in _.md_ is a page of the manual, in _share/doc/dsd_ under the prefix.
