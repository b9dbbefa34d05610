/* SPDX-License-Identifier: MIT */
#include "session/status.h"

#include <sys/utsname.h>

#include "session/names.h"
#include "session/saved.h"
#include "session/state.h"
#include "source/replay.h"

#define DUMP_INTERVAL (60 * NS_PER_S)
#define DUMP_LINES_MAX 2000
#define DUMP_COUNTERS_MAX 8192 /* after this many, further sessions come without theirs */

static const char *const kind_names[SESSION_KIND_COUNT] = { "record", "named", "config" };

static void copy_notices(struct json_object *to, struct json_object *notices)
{
	json_for_each(notice, notices)
		json_add_notice(to, "%s", json_object_get_string(notice) ?: "");
}

static void add_config(struct json_object *json, const struct config_record *config)
{
	if (config->events)
		json_set(json, "events", json_object_get(config->events));
	copy_notices(json, config->notices);
}

static void add_target(struct json_object *status, const struct session *session)
{
	const struct spec *spec = &session->spec;
	CLEANUP(buf_done) struct buf text = { 0 };

	if (session_is_replay(session))
		buf_printf(&text, "file %s", session->configured.file);
	else if (spec->cgroup)
		buf_printf(&text, "cgroup %s", spec->cgroup);
	else if (!spec->n_pids && !spec->cpus)
		buf_puts(&text, "all CPUs");
	for (size_t i = 0; i < MIN(spec->n_pids, 4); i++)
		buf_printf(&text, "%s%d", i ? "," : "pid ", spec->pids[i]);
	if (spec->n_pids > 4)
		buf_printf(&text, " and %zu more", spec->n_pids - 4);
	if (spec->cpus)
		buf_printf(&text, "%sCPUs %s", text.len ? " on " : "", spec->cpus);
	json_set_string(status, "target", buf_string(&text));
}

static void add_balance(struct json_object *status, const struct session *session)
{
	struct json_object *lost, *unsampled;
	uint64_t watchers = 0;

	list_for_each(struct view_stream, stream, &session->views.all, in_session)
		list_for_each(struct watcher, watcher, &stream->watchers, in_stream)
			watchers++;
	json_set_uint(status, "watchers", watchers);
	json_set_bool(status, "shared", session->input && input_is_shared(session->input));
	json_set_uint(status, "produced", session->balance.produced);
	json_set_uint(status, "filtered", session->balance.filtered);
	lost = json_set(status, "lost", json_object_new_object());
	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		json_set_uint(lost, stage_names[stage], session->balance.lost[stage]);

	unsampled = json_set(status, "unsampled_ns", json_object_new_object());
	for (enum unsampled cause = 0; cause < UNSAMPLED_COUNT; cause++)
		json_set_uint(unsampled, unsampled_names[cause],
			      session->unsampled_ns[cause] + session_idle_ns(session, cause));
}

static void add_history(struct json_object *status, const struct session *session)
{
	struct json_object *json = json_set(status, "history", json_object_new_object());
	const uint64_t now = session->state == STATE_ENDED ? session->state_since : now_ns();
	bool shortened;

	json_set_uint(json, "keep_ns", session->history->keep);
	json_set_uint(json, "held_ns", history_held(session->history, now, UINT64_MAX, &shortened));
	json_set_uint(json, "bytes", session->history->bytes);
	json_set_bool(json, "shortened", shortened);
}

/* Appends a part of its sampler's live events, or its tracker's. Returns whether more follow. */
static bool dump_events(const struct session *session, bool tracker, size_t part, bool full,
			struct json_object *events)
{
	const struct input *input = !tracker	      ? session->input
				    : session->target ? session->target->tracker
						      : NULL;
	const bool more = input && input->sampler->ops->dump &&
			  input->sampler->ops->dump(input->sampler, part, events, full);

	json_for_each(event, session->pid_ns ? events : NULL) {
		const uint32_t tid = pid_namespace_known_id(session->pid_ns,
							    (uint32_t)json_get_uint(event, "tid"));

		if (tid)
			json_set_uint(event, "tid", tid);
		else
			json_object_object_del(event, "tid");
	}
	return more;
}

struct json_object *status_new(const struct session *session, const struct peer *peer)
{
	struct json_object *status = json_object_new_object();
	const char *unsaved = saved_trouble(session);

	json_set_string(status, "name", session_name_for(session, peer).s);
	if (session->kind != SESSION_CONFIG && !peer_is_confined(peer)) {
		json_set_string(status, "owner", session->account->name);
		json_set_uint(status, "uid", session->access.owner.uid);
	}
	json_set_string(status, "kind", kind_names[session->kind]);
	json_set_string(status, "state", session_state_names[session->state]);
	json_set_string(status, "reason", session->reason);
	json_set_string(status, "source",
			session_is_replay(session) ? "replay" : session->config.source);
	if (session->config.line)
		json_set_uint(status, "gen", session->config.gen);
	if (session->config.has_gap)
		json_set_uint(status, "gap_ns", session->config.gap);
	add_config(status, &session->config);
	if (unsaved)
		json_add_notice(status, "%s", unsaved);
	spec_to_json(&session->spec, json_set(status, "spec", json_object_new_object()));
	add_target(status, session);
	add_balance(status, session);
	if (session->history)
		add_history(status, session);
	return status;
}

static void add_element(struct buf *text, struct json_object *json)
{
	if (!text->failed && text->data[text->len - 1] != '[')
		buf_puts(text, ",");
	buf_add_json_value(text, json);
}

static void list_session(const struct session *session, const struct peer *peer, const char *notice,
			 struct buf *text)
{
	CLEANUP(json_object_putp) struct json_object *status = status_new(session, peer);

	if (notice)
		json_add_notice(status, "%s", notice);
	add_element(text, status);
}

static uint64_t dump_gen(const struct session *session)
{
	return session->input ? session->config.gen : 0;
}

/* Goes on with the counters of a session. A few dozen are always listed in one step. */
static int dump_session_step(const struct session *session, const struct peer *peer,
			     struct status_cursor *cursor, struct buf *text)
{
	const bool full = peer->level == LEVEL_ROOT || policy_owns(peer, &session->access);
	struct status_dump *dump = &cursor->dump;

	if (!dump->id) {
		*dump = (struct status_dump){ session->id, dump_gen(session), text->len };
		list_session(session, peer, NULL, text);
		text->len -= !text->failed; /* the closing brace */
		buf_puts(text, ",\"counters\":[");
	}
	do {
		CLEANUP(json_object_putp) struct json_object *events = json_object_new_array();
		const bool more = dump_events(session, dump->tracker, dump->part, full, events);

		for (size_t i = 0; i < json_length(events); i++, cursor->counters++)
			add_element(text, json_object_array_get_idx(events, i));
		if (!more && dump->tracker) {
			buf_puts(text, "]}");
			dump->id = 0;
			return 0;
		}
		if (!more)
			buf_puts(text, "],\"trackers\":[");
		dump->tracker |= !more;
		dump->part = more ? dump->part + 1 : 0;
	} while (!dump->part || job_has_time());
	return STEP_MORE;
}

static void dump_give_up(struct status_cursor *cursor, struct buf *text)
{
	text->len = MIN(text->len, cursor->dump.start);
	cursor->dump.id = 0;
}

int status_list_step(struct sessions *sessions, const struct peer *peer, bool dump,
		     struct status_cursor *cursor, struct buf *text)
{
	if (!text->len)
		buf_puts(text, "{\"sessions\":[");
	sessions_for_each(session, sessions) {
		const char *notice = NULL;

		if (session->id <= cursor->id || !session_is_listed(session) ||
		    !policy_may_watch(peer, &session->access))
			continue;
		if (cursor->dump.id == session->id && cursor->dump.gen != dump_gen(session))
			notice = "its counters changed while they were listed; ask again";
		if (cursor->dump.id && (notice || cursor->dump.id != session->id))
			dump_give_up(cursor, text);
		if (dump && !cursor->dump.id && cursor->counters >= DUMP_COUNTERS_MAX &&
		    peer->level != LEVEL_ROOT)
			notice = "its counters are left out of so long a dump";

		if (!dump || notice)
			list_session(session, peer, notice, text);
		else if (dump_session_step(session, peer, cursor, text))
			return STEP_MORE;
		cursor->id = session->id;
		if (!job_has_time())
			return STEP_MORE;
	}
	if (cursor->dump.id)
		dump_give_up(cursor, text);
	buf_puts(text, "]}");
	return 0;
}

static void log_dump_line(const char *session, struct json_object *json)
{
	CLEANUP(buf_done) struct buf text = { 0 };

	buf_add_json_value(&text, json);
	log_audit(LOG_ERR, &(struct audit){ .action = "dump", .session = session }, "dump: %s %s",
		  session, buf_string(&text));
}

/* The status on one line, and each event on its own. */
static void log_dump_session(const struct session *session, size_t *lines)
{
	const struct peer root = { .uid = (uid_t)-1, .level = LEVEL_ROOT };
	const struct session_name name = session_name_for(session, NULL);
	CLEANUP(json_object_putp) struct json_object *status = status_new(session, &root);

	log_dump_line(name.s, status);
	for (int tracker = 0; tracker < 2; tracker++)
		for (size_t part = 0, more = true; more && *lines < DUMP_LINES_MAX; part++) {
			CLEANUP(json_object_putp)
			struct json_object *events = json_object_new_array();

			more = dump_events(session, tracker, part, true, events);
			json_for_each(event, events)
				if ((*lines)++ < DUMP_LINES_MAX)
					log_dump_line(name.s, event);
		}
}

void status_log_dump(struct sessions *sessions, const char *cause)
{
	size_t lines = 0;

	if (!log_limit_allows(&sessions->dump_limit, 1, DUMP_INTERVAL))
		return;

	log_audit(LOG_ERR, &(struct audit){ .action = "dump" }, "an invariant is broken: %s",
		  cause);
	sessions_for_each(session, sessions)
		log_dump_session(session, &lines);
}

void status_add_machine(struct json_object *json, const struct machine *machine)
{
	struct json_object *cpu = json_set(json, "cpu", json_object_new_object());
	struct utsname system;

	json_set_string(cpu, "name", machine->cpu_name[0] ? machine->cpu_name : NULL);
	json_set_string(cpu, "vendor", machine->vendor[0] ? machine->vendor : NULL);
	if (machine->family) {
		json_set_uint(cpu, "family", machine->family);
		json_set_uint(cpu, "model", machine->model);
		json_set_uint(cpu, "stepping", machine->stepping);
	}
	if (uname(&system) == 0)
		json_set_string(json, "kernel", system.release);
}

static void add_view(struct json_object *header, const struct view_stream_request *request)
{
	const bool selects = (request->view.fields & FIELDS_DEFAULT) != FIELDS_DEFAULT;
	struct json_object *view;

	if (!selects && !request->where)
		return;
	view = json_set(header, "view", json_object_new_object());
	json_set_string(view, "where", request->where);
	if (selects)
		json_set(view, "fields", fields_to_json(request->view.fields));
}

static void add_file_facts(struct json_object *header, const struct session *session)
{
	struct json_object *file = replay_header(session->sampler);
	const char *origin = json_get_string(file, "source");

	json_set_string(header, "source", "replay");
	json_copy(header, file, "clock", json_type_string);
	json_copy(header, file, "realtime_offset_ns", json_type_string);
	json_copy(header, file, "cpu", json_type_object);
	json_copy(header, file, "kernel", json_type_string);
	json_copy(header, file, "events", json_type_array);
	copy_notices(header, json_get(file, "notices", json_type_array));
	if (origin && streq(origin, "model"))
		json_add_notice(header, "the file holds modelled data, not a real CPU's");
}

/* A named session may have had other events, or may get them while it is watched. */
static bool may_sample_kernel(const struct session *session)
{
	const struct plan *plan = session->sampler ? session->sampler->plan : NULL;
	bool may = !plan || session->kind != SESSION_RECORD;

	for (size_t i = 0; !may && i < plan->n_events; i++)
		may = !plan->events[i].attr.exclude_kernel;
	return may && !host_user_only(&session->sessions->poller.host);
}

struct json_object *status_header(const struct session *session, const struct peer *peer,
				  const struct view_stream_request *request)
{
	struct json_object *header = record_json_new(RECORD_HEADER);

	json_set_uint(header, "format", RECORD_FORMAT);
	json_set_string(header, "session", session_name_for(session, peer).s);
	if (session_is_replay(session)) {
		add_file_facts(header, session);
	} else {
		json_set_string(header, "source", session->config.source);
		json_set_string(header, "clock", "monotonic");
		json_set_long(header, "realtime_offset_ns", session->realtime_offset);
		status_add_machine(header, session->sessions->poller.host.machine);
		add_config(header, &session->config);
	}
	json_set_string(header, "version", DSD_VERSION);
	json_set_string(header, "access", level_names[peer->level]);
	spec_to_json(&session->spec, json_set(header, "request", json_object_new_object()));
	add_view(header, request);

	if (!session_is_replay(session) &&
	    peer->pid_ns != (session->pid_ns ? session->pid_ns->inode : 0))
		json_add_notice(header, "the pids are those of %s pid namespace, not of yours",
				session->pid_ns ? "the owner's" : "dsd's");

	if (request->symbols && may_sample_kernel(session) && !kallsyms_are_readable())
		json_add_notice(header, "kernel code has no names, since /proc/kallsyms shows dsd "
					"no addresses; see `dsctl doctor`");
	return header;
}
