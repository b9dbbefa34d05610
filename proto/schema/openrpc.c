/* SPDX-License-Identifier: MIT */
#include "schema/openrpc.h"

const char *openrpc_document(void)
{
	static const char document[] = {
#include "schema/openrpc.inc"
	};

	return document;
}
