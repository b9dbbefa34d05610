dsd-protocol(7) "dsd"
; SPDX-License-Identifier: MIT

# NAME

dsd-protocol - requests and records on the socket of the dsd sampling daemon

# DESCRIPTION

@text protocol.md

@sections protocol.md

# RECORDS

@text records.md

@sections records.md

# FIELDS OF A SAMPLE

@fields

# SEE ALSO

*dsd*(8), *dsctl*(1)

A name that ends in _.md_ is a page of the manual, in _share/doc/dsd_ under the prefix.
The schemas are in _share/dsd_.
