/* SPDX-License-Identifier: MIT */
#pragma once

/* openrpc.json as one line, without a newline: the result of rpc.discover. */
const char *openrpc_document(void);
