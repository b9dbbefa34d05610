dsctl(1) "dsd"
; SPDX-License-Identifier: MIT

# NAME

dsctl - sample programs through the dsd daemon, and read the samples

# SYNOPSIS

*dsctl* [*--socket* _PATH_] _VERB_ [_ARGUMENTS_]

# DESCRIPTION

*dsctl* starts, changes and watches the sessions of *dsd*(8), and turns samples
into JSON lines, reports and other tools' formats. With no verb it shows the
status. Every verb takes these options:

*--socket* _PATH_
	The daemon's socket. The default is *$DSD_SOCKET*, else _/run/dsd/dsd.sock_.

*-h*, *--help*, *--version*
	These need no daemon.

# VERBS

@verbs

@section dsctl.md SPEC: what to sample

@sections dsctl.md

# EXAMPLES

```
dsctl doctor
dsctl record -e page-faults -c 1 -- ./prog
dsctl watch memory --last 10s --where 'latency > 200'
```

# SEE ALSO

*dsd*(8), *dsd-protocol*(7), *perf-record*(1)

A name that ends in _.md_ is a page of the manual, in _share/doc/dsd_ under the prefix.
