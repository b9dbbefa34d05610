/* SPDX-License-Identifier: MIT */
/* What the config's keys mean. config_syntax.c cuts the file into sections, keys and values. */
#include "core/config.h"

#include <ctype.h>
#include <fcntl.h>
#include <grp.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "core/config_syntax.h"

#define DEFAULT_GROUP "dsd"
#define SESSIONS_MAX 256

static const struct limit_key {
	const char *name;
	int (*parse)(const char *s, const char *what, uint64_t *ret, struct error *err);
	size_t offset;
	uint64_t preset, least;
} limit_keys[] = {
	{ "max-connections", parse_uint, offsetof(struct limits, max_connections), 256, 2 },
	{ "max-sessions", parse_uint, offsetof(struct limits, max_sessions), 32, 0 },
	{ "max-descriptors", parse_uint, offsetof(struct limits, max_descriptors), 800000, 0 },
	{ "max-ring-memory", parse_size, offsetof(struct limits, max_ring_memory), 1024 * MIB, 0 },
	{ "max-queue-memory", parse_size, offsetof(struct limits, max_queue_memory), 256 * MIB,
	  MIB },
	{ "max-sample-rate", parse_uint, offsetof(struct limits, max_sample_rate), 10000000, 1 },
	{ "max-view-time", parse_duration, offsetof(struct limits, max_view_time), 250 * NS_PER_MS,
	  0 },
	{ "max-bts-time", parse_duration, offsetof(struct limits, max_bts_time), 300 * NS_PER_S,
	  0 },
	{ "total-memory", parse_size, offsetof(struct limits, total_memory), 4096 * MIB, MIB },
	{ "queue-size", parse_size, offsetof(struct limits, queue_size), 32 * MIB, 64 * KIB },
	{ "history-size", parse_size, offsetof(struct limits, history_size), 64 * MIB, 256 * KIB },
};

static const char *const daemon_keys[] = { "group", "users", "metrics", "kernel-breakpoints" };
static const char *const session_keys[] = { "keep", "file", "wait" };

struct config_parser {
	struct config *config;
	const char *path;
	struct session_config *session; /* being read, or NULL in [daemon] */
	int line, section_line; /* the latter is 0 before the first section */
	struct table *seen; /* by key_id() */
};

static uint64_t *limit_of(const struct limits *limits, const struct limit_key *key)
{
	return (uint64_t *)(void *)((char *)limits + key->offset);
}

struct json_object *limits_to_json(const struct limits *limits)
{
	struct json_object *json = json_object_new_object();

	for (const struct limit_key *key = limit_keys; key < limit_keys + ARRAY_SIZE(limit_keys);
	     key++) {
		char name[32];

		snprintf(name, sizeof(name), "%s%s", startswith(key->name, "max-") ?: key->name,
			 key->parse == parse_duration ? "_ns" : "");
		for (char *dash; (dash = strchr(name, '-'));)
			*dash = '_';
		json_set_uint(json, name, *limit_of(limits, key));
	}
	return json;
}

int session_name_check(const char *name, struct error *err)
{
	size_t len = 0;

	while (isalnum((unsigned char)name[len]) || name[len] == '_' ||
	       (len && name[len] && strchr("-.", name[len])))
		len++;
	if (len && len <= SESSION_NAME_MAX && !name[len])
		return 0;
	return error_set(err, -EINVAL, REASON_INVALID,
			 "'%.80s' is no session name; use 1 to %d ASCII letters, digits, '_', and "
			 "after the first also '-' and '.'",
			 name, SESSION_NAME_MAX);
}

void session_config_done(struct session_config *session)
{
	free(session->name);
	free(session->file);
	spec_done(&session->spec);
	*session = (struct session_config){ 0 };
}

void session_config_copy(struct session_config *ret, const struct session_config *from)
{
	*ret = (struct session_config){
		.name = strdup(from->name),
		.file = from->file ? strdup(from->file) : NULL,
		.keep = from->keep,
		.wait = from->wait,
	};
	spec_copy(&ret->spec, &from->spec);
}

struct config *config_free(struct config *config)
{
	if (!config)
		return NULL;
	for (size_t i = 0; i < config->n_sessions; i++)
		session_config_done(&config->sessions[i]);
	free(config->sessions);
	free(config->group);
	free(config->metrics);
	free(config);
	return NULL;
}

const struct session_config *config_session(const struct config *config, const char *name)
{
	for (size_t i = 0; i < config->n_sessions; i++)
		if (streq(config->sessions[i].name, name))
			return &config->sessions[i];
	return NULL;
}

int config_set_metrics(struct config *config, const char *value, struct error *err)
{
	const char *colon = strrchr(value, ':');
	uint64_t port;

	if (!strcasecmp(value, "off")) {
		free(STEAL(config->metrics));
		return 0;
	}
	if (!colon || colon == value || parse_uint(colon + 1, "port", &port, NULL) < 0 ||
	    port > UINT16_MAX)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "metrics: '%.80s' is no address; write HOST:PORT, such as "
				 "127.0.0.1:10737, or off",
				 value);
	string_replace(&config->metrics, value);
	return 0;
}

/* The default group need not exist; then nobody is in it. */
static int config_set_group(struct config *config, const char *value, struct error *err)
{
	const struct group *entry = NULL;
	uint64_t gid = NO_GROUP;

	if (parse_uint(value, "group", &gid, NULL) < 0 && (entry = getgrnam(value)))
		gid = entry->gr_gid;
	if (gid >= NO_GROUP && !streq(value, DEFAULT_GROUP))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "there is no group '%.80s'; create it, or give a gid", value);
	config->gid = (gid_t)gid;
	string_replace(&config->group, value);
	return 0;
}

/* Of a key in the section that is being read. All [daemon] sections are one. */
static uint64_t key_id(const struct config_parser *parser, const char *key)
{
	return hash_pair(parser->session ? parser->config->n_sessions : 0,
			 hash_bytes(key, strlen(key)));
}

static int unknown_key(const struct config_parser *parser, const char *key, struct error *err)
{
	struct suggestion in_daemon = { key }, in_session = { key };
	const struct suggestion *here = parser->session ? &in_session : &in_daemon;
	const struct suggestion *there = parser->session ? &in_daemon : &in_session;

	for (size_t i = 0; i < ARRAY_SIZE(daemon_keys); i++)
		suggestion_offer(&in_daemon, daemon_keys[i]);
	for (size_t i = 0; i < ARRAY_SIZE(limit_keys); i++)
		suggestion_offer(&in_daemon, limit_keys[i].name);
	for (size_t i = 0; i < ARRAY_SIZE(session_keys); i++)
		suggestion_offer(&in_session, session_keys[i]);
	for (size_t i = 0; i < SPEC_KEY_COUNT; i++)
		suggestion_offer(&in_session, spec_options[i].name);

	if (there->best && streq(there->best, key))
		return error_set(err, -EINVAL, REASON_INVALID, "the key '%s' belongs under %s", key,
				 parser->session ? "[daemon]" : "[session NAME]");
	if (here->best)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "unknown key '%.80s'; did you mean '%s'?", key, here->best);
	return error_set(err, -EINVAL, REASON_INVALID,
			 "unknown key '%.80s'; dsd.conf(5) lists the keys", key);
}

static int set_limit(struct limits *limits, const struct limit_key *key, const char *value,
		     struct error *err)
{
	int r = key->parse(value, key->name, limit_of(limits, key), err);

	if (r < 0 || *limit_of(limits, key) >= key->least)
		return r;
	return error_set(err, -EINVAL, REASON_INVALID, "%s: %s is too small; the least is %s",
			 key->name, value, format_size(key->least).s);
}

static int parse_daemon_key(struct config_parser *parser, const char *key, const char *value,
			    struct error *err)
{
	struct config *config = parser->config;

	for (size_t i = 0; i < ARRAY_SIZE(limit_keys); i++)
		if (streq(key, limit_keys[i].name))
			return set_limit(&config->limits, &limit_keys[i], value, err);
	if (streq(key, "group"))
		return config_set_group(config, value, err);
	if (streq(key, "metrics"))
		return config_set_metrics(config, value, err);
	if (streq(key, "kernel-breakpoints"))
		return parse_bool(value, key, &config->kernel_breakpoints, err);
	if (!streq(key, "users"))
		return unknown_key(parser, key, err);
	config->group_only = !strcasecmp(value, "group");
	if (config->group_only || !strcasecmp(value, "all"))
		return 0;
	return error_set(err, -EINVAL, REASON_INVALID, "users: '%.80s' is neither all nor group",
			 value);
}

static int parse_session_key(struct config_parser *parser, const char *key, const char *value,
			     struct error *err)
{
	struct session_config *session = parser->session;
	const char *slash = strrchr(parser->path, '/');
	const int folder = slash && value[0] != '/' ? (int)(slash + 1 - parser->path) : 0;

	if (streq(key, "keep"))
		return parse_duration(value, key, &session->keep, err);
	if (streq(key, "wait"))
		return parse_bool(value, key, &session->wait, err);
	if (!streq(key, "file"))
		return unknown_key(parser, key, err);
	session->file = strdup_printf("%.*s%s", folder, parser->path, value);
	return 0;
}

static int parse_key(struct config_parser *parser, const char *key, const char *value,
		     struct error *err)
{
	const int option = parser->session ? spec_key_find(key) : -ENOENT;
	const uint64_t id = key_id(parser, option < 0 ? key : spec_options[option].name);

	if (!parser->section_line)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "'%.80s' is outside any section; put [daemon] or [session NAME] "
				 "above it",
				 key);
	if (!*value)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "'%.80s' has no value; give one, or remove the line", key);
	if (option != SPEC_EVENT && option != SPEC_PID && table_get(parser->seen, id))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "'%s' is set twice in this section; remove one", key);
	if (table_put(parser->seen, id, parser) < 0)
		return error_oom(err);
	if (option >= 0)
		return spec_set(&parser->session->spec, option, value, err);
	return parser->session ? parse_session_key(parser, key, value, err)
			       : parse_daemon_key(parser, key, value, err);
}

static int check_section(struct config_parser *parser, struct error *err)
{
	const bool has_wait = table_get(parser->seen, key_id(parser, "wait"));
	const struct session_config *session = STEAL(parser->session);
	const char *fault = NULL;

	if (!session)
		return 0;

	if (session->spec.source != SOURCE_REPLAY && (session->file || has_wait))
		fault = "has `file` or `wait`, which need `source = replay`";
	else if (session->spec.source == SOURCE_REPLAY && !session->file)
		fault = "has nothing to replay; add `file = PATH`";
	else if (session->file && (session->keep || session->spec.given != BIT(SPEC_SOURCE)))
		fault = "replays a file as it is, and takes only `source`, `file` and `wait`";
	else if (session->keep > KEEP_MAX)
		fault = "would keep more than 24h; lower `keep`";
	if (fault)
		return error_set(err, -EINVAL, REASON_INVALID, "session %s %s", session->name,
				 fault);
	return spec_check(&session->spec, err);
}

static int begin_section(struct config_parser *parser, const char *kind, const char *name,
			 struct error *err)
{
	struct config *config = parser->config;

	parser->section_line = parser->line;
	if (streq(kind, "daemon") && !*name)
		return 0;
	if (!streq(kind, "session") || !*name)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "unknown section [%.80s%s%.80s]; write [daemon] or [session NAME]",
				 kind, *name ? " " : "", name);
	if (session_name_check(name, err) < 0)
		return -EINVAL;
	if (config_session(config, name))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "session %s is defined twice; rename or remove one", name);
	if (config->n_sessions == SESSIONS_MAX)
		return error_set(err, -EINVAL, REASON_INVALID, "more than %d sessions; remove some",
				 SESSIONS_MAX);

	array_grow(&config->sessions, config->n_sessions);
	parser->session = &config->sessions[config->n_sessions++];
	*parser->session = (struct session_config){ .wait = true };
	string_replace(&parser->session->name, name);
	return 0;
}

static int end_section(struct config_parser *parser, struct error *err)
{
	int r = check_section(parser, err);

	parser->line = r < 0 ? parser->section_line : parser->line;
	return r;
}

int config_parse(struct config **ret, const char *path, char *text, size_t len, struct error *err)
{
	CLEANUP(config_freep) struct config *config = calloc(1, sizeof(*config));
	CLEANUP(table_done) struct table seen = { 0 };
	struct config_parser parser = { config, path, .seen = &seen };
	struct config_line line;
	int r = config_set_group(config, DEFAULT_GROUP, err);

	for (size_t i = 0; i < ARRAY_SIZE(limit_keys); i++)
		*limit_of(&config->limits, &limit_keys[i]) = limit_keys[i].preset;

	for (char *at = text; r >= 0 && at < text + len;) {
		parser.line++;
		r = config_line_take(&at, text + len, &line, err);
		if (r > 0 && line.is_section)
			r = end_section(&parser, err)
				    ?: begin_section(&parser, line.key, line.value, err);
		else if (r > 0)
			r = parse_key(&parser, line.key, line.value, err);
	}
	if (r < 0 || (r = end_section(&parser, err)) < 0)
		return error_set(err, r, err->reason, "%s:%d: %s", path, parser.line, err->message);
	*ret = STEAL(config);
	return 0;
}

int config_load(struct config **ret, const char *path, bool optional, struct error *err)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	int r = file_read(AT_FDCWD, path, CONFIG_SIZE_MAX, &text);

	if (r == -EFBIG)
		return error_set(err, r, REASON_INVALID, "%s is over %s; is it the right file?",
				 path, format_size(CONFIG_SIZE_MAX).s);
	if (r < 0 && !(r == -ENOENT && optional))
		return error_set(err, r, REASON_FAILED, "cannot read %s: %s; check --config", path,
				 strerror(-r));
	return config_parse(ret, path, (char *)buf_string(&text), text.len, err);
}
