// SPDX-License-Identifier: MIT
#include <stdarg.h>

#include "base/text.h"
#include "ui/diag.h"

static struct {
	void (*handler)(const char *line, void *context);
	void *context;
} diverted;

void diag_divert(void (*handler)(const char *line, void *context), void *context)
{
	diverted.handler = handler;
	diverted.context = context;
}

void diag(const char *format, ...)
{
	CLEANUP(buf_done) struct buf line = {};
	char message[4096];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);

	buf_add_printable(&line, message);
	if (diverted.handler)
		diverted.handler(buf_string(&line), diverted.context);
	else
		fprintf(stderr, "dsctl: %s\n", buf_string(&line));
}
