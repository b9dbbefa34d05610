/* SPDX-License-Identifier: MIT */
/*
 * inih splits keys from values. It reports no empty section, cuts long names and gives no line
 * numbers, so the reader that feeds it lines counts them and takes the section headers itself.
 */
#include "core/config_syntax.h"

#include <ctype.h>
#include <ini.h>

#define BOM "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

struct syntax {
	const char *at, *end;
	struct config_handler *handler;
	struct error *err;
	int line, section_line;
	int result;
};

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

static bool is_over(char *rest)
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
	if (!end || !is_over(end + 1))
		return NULL;
	*end = '\0';
	return value + 1;
}

static int syntax_fault(struct syntax *syntax, const char *message)
{
	return error_set(syntax->err, -EINVAL, REASON_INVALID, "%s", message);
}

static int syntax_end_section(struct syntax *syntax)
{
	int r = syntax->handler->end_section(syntax->handler, syntax->err);

	if (r < 0)
		syntax->line = syntax->section_line;
	return r;
}

static int syntax_section(struct syntax *syntax, char *line)
{
	char *close = strchr(line, ']'), *kind, *name;
	int r = syntax_end_section(syntax);

	if (r < 0)
		return r;
	if (!close || !is_over(close + 1))
		return syntax_fault(syntax, "a section header is [daemon] or [session NAME], alone "
					    "on its line");
	*close = '\0';
	kind = trim(line + 1);
	for (name = kind; *name && !space_at(name);)
		name++;
	if (*name) {
		size_t space = space_at(name);

		*name = '\0';
		name = unquote(name + space);
	}
	if (!name)
		return syntax_fault(syntax, "the quotes around the session's name do not match");

	syntax->section_line = syntax->line;
	return syntax->handler->begin_section(syntax->handler, fold(kind), name, syntax->err);
}

static int syntax_take_line(struct syntax *syntax, char *to, size_t size)
{
	const char *start = syntax->at;
	char *line;
	size_t len;

	while (syntax->at < syntax->end && *syntax->at != '\n' && *syntax->at != '\r')
		syntax->at++;
	len = (size_t)(syntax->at - start);
	syntax->at += syntax->end - syntax->at >= 2 && !memcmp(syntax->at, "\r\n", 2);
	syntax->at += syntax->at < syntax->end;
	syntax->line++;

	if (memchr(start, '\0', len))
		return syntax_fault(syntax,
				    "this is UTF-16 or binary data; save the file as UTF-8");
	if (len + 3 > size)
		return syntax_fault(
			syntax,
			"the line is too long, over 8,189 bytes; give `event` several times");
	*(char *)mempcpy(to, start, len) = '\0';

	line = trim((char *)startswith(to, BOM) ?: to);
	if (*line == '[') {
		int r = syntax_section(syntax, line);

		*to = '\0';
		return r;
	}
	if (!is_over(line) && !strpbrk(line, "=:"))
		return syntax_fault(syntax, "expected KEY = VALUE, a [section] or a # comment");
	memmove(to, line, strlen(line) + 1);
	return 0;
}

static char *syntax_read(char *to, int size, void *context)
{
	struct syntax *syntax = context;

	if (syntax->result < 0 || syntax->at == syntax->end)
		return NULL;
	syntax->result = syntax_take_line(syntax, to, (size_t)size);
	return syntax->result < 0 ? NULL : to;
}

static int syntax_key(void *context, const char *section, const char *key, const char *value)
{
	CLEANUP(freep) char *key_copy = strdup(key);
	CLEANUP(freep) char *value_copy = strdup(value);
	struct syntax *syntax = context;

	if (!key_copy || !value_copy)
		syntax->result = error_oom(syntax->err);
	else if (!(value = unquote(value_copy)))
		syntax->result = syntax_fault(syntax, "the quotes do not match; quote the whole "
						      "value, or none of it");
	else
		syntax->result = syntax->handler->key(syntax->handler, fold(trim(key_copy)), value,
						      syntax->err);
	return syntax->result >= 0;
}

int config_syntax_parse(const char *path, const char *text, size_t len,
			struct config_handler *handler, struct error *err)
{
	struct syntax syntax = { text, text + len, handler, err };
	int failed;

	ini_allow_multiline = false;
	ini_allow_inline_comments = false;
	ini_stop_on_first_error = true;
	ini_max_line = CONFIG_LINE_MAX;

	failed = ini_parse_stream(syntax_read, &syntax, syntax_key, &syntax);
	if (failed && syntax.result >= 0)
		syntax.result = syntax_fault(&syntax, "expected KEY = VALUE");
	if (syntax.result >= 0)
		syntax.result = syntax_end_section(&syntax);
	if (syntax.result >= 0)
		return 0;
	return error_set(err, syntax.result, err->reason, "%s:%d: %s", path, syntax.line,
			 err->message);
}
