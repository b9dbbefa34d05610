# SPDX-License-Identifier: MIT
executable('ds_decode', 'ds_decode.c', dependencies: proto)
