/* SPDX-License-Identifier: MIT */
#include "base/check.h"

#include <stdarg.h>

void check_add(struct json_object *checks, const char *id, const char *title, bool ok,
	       const char *remedy, const char *detail, ...)
{
	struct json_object *check = json_append(checks, json_object_new_object());
	char text[2048];
	va_list arguments;

	va_start(arguments, detail);
	vsnprintf(text, sizeof(text), detail, arguments);
	va_end(arguments);

	json_set_string(check, "id", id);
	json_set_string(check, "title", title);
	json_set_bool(check, "ok", ok);
	json_set_string(check, "detail", text);
	json_set_string(check, "remedy", ok ? NULL : remedy);
}
