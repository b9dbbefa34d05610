/* SPDX-License-Identifier: MIT */
#include "core/config_syntax.h"

#include <ctype.h>

#define LINE_BYTES_MAX 8189
#define BOM "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

static size_t space_at(const char *s)
{
	if (startswith(s, NO_BREAK_SPACE))
		return strlen(NO_BREAK_SPACE);
	return *s == ' ' || *s == '\t';
}

static char *trim(char *s)
{
	char *end;

	while (space_at(s))
		s += space_at(s);
	end = s;
	for (char *at = s; *at; at += space_at(at) ?: 1)
		end = space_at(at) ? end : at + 1;
	*end = '\0';
	return s;
}

static char *fold(char *word)
{
	for (char *at = word; *at; at++)
		*at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
	return word;
}

static bool is_blank_or_comment(char *rest)
{
	return strchr("#;", *trim(rest));
}

/* Drops the quotes around a value and the comment after it. NULL if the quotes do not match. */
static char *unquote(char *value)
{
	char *end;

	value = trim(value);
	if (*value != '"' && *value != '\'') {
		for (end = value; *end; end++)
			if (strchr("#;", *end) && (end == value || isblank((unsigned char)end[-1])))
				break;
		*end = '\0';
		return trim(value);
	}

	end = strchr(value + 1, *value);
	if (!end || !is_blank_or_comment(end + 1))
		return NULL;
	*end = '\0';
	return value + 1;
}

static int syntax_error(const char *message, struct error *err)
{
	return error_set(err, -EINVAL, REASON_INVALID, "%s", message);
}

static int take_section(char *line, struct config_line *ret, struct error *err)
{
	char *close = strchr(line, ']'), *kind, *name;
	size_t space;

	if (!close || !is_blank_or_comment(close + 1))
		return syntax_error(
			"a section header is [daemon] or [session NAME], alone on its line", err);
	*close = '\0';
	kind = trim(line + 1);
	for (name = kind; *name && !space_at(name);)
		name++;
	space = space_at(name);
	*name = '\0';
	*ret = (struct config_line){ true, fold(kind), unquote(name + space) };
	return ret->value ? 1
			  : syntax_error("the quotes around the session's name do not match", err);
}

int config_line_take(char **at, const char *end, struct config_line *ret, struct error *err)
{
	char *line = *at, *stop = line + strcspn(line, "\r\n"), *value;

	if (!*stop && stop < end)
		return syntax_error("this is UTF-16 or binary data; save the file as UTF-8", err);
	if (stop - line > LINE_BYTES_MAX)
		return syntax_error(
			"the line is too long, over 8,189 bytes; give `event` several times", err);
	*at = stop + (startswith(stop, "\r\n") ? 2 : !!*stop);
	*stop = '\0';

	line = trim((char *)startswith(line, BOM) ?: line);
	if (is_blank_or_comment(line))
		return 0;
	if (*line == '[')
		return take_section(line, ret, err);
	value = strpbrk(line, "=:");
	if (!value)
		return syntax_error("expected KEY = VALUE, a [section] or a # comment", err);
	*value++ = '\0';
	*ret = (struct config_line){ false, fold(trim(line)), unquote(value) };
	return ret->value ? 1
			  : syntax_error(
				    "the quotes do not match; quote the whole value, or none of it",
				    err);
}
