/* SPDX-License-Identifier: MIT */
#include "daemon.h"

#include <malloc.h>
#include <pwd.h>
#include <signal.h>
#include <sys/resource.h>

#include "core/loop_memory.h"
#include "metrics/meter.h"
#include "metrics/metrics.h"
#include "notify.h"
#include "core/privilege.h"
#include "rpc/connection.h"
#include "rpc/server.h"
#include "session/configured.h"
#include "session/saved.h"
#include "session/session.h"
#include "core/timer.h"

#define DEFAULT_CONFIG "/etc/dsd/dsd.conf"
#define DEFAULT_SOCKET "/run/dsd/dsd.sock"
#define DEFAULT_STATE_DIR "/var/lib/dsd"
#define SHUTDOWN_TIME (3 * NS_PER_S) /* for the watchers to take the rest of their streams */

DEFINE_CLEANUP(struct event_config, event_config_free)

int daemon_load_config(const struct options *options, struct config **ret, struct error *err)
{
	CLEANUP(config_freep) struct config *config = NULL;
	int r = config_load(&config, options->config ?: DEFAULT_CONFIG, !options->config, err);

	if (r >= 0 && options->metrics)
		r = config_set_metrics(config, options->metrics, err);
	if (r < 0)
		return r;
	*ret = STEAL(config);
	return 0;
}

static void daemon_reload(int number, short what, void *context)
{
	struct daemon *daemon = context;
	CLEANUP(config_freep) struct config *config = NULL;
	struct error err;
	bool whole;

	if (daemon->stopping)
		return;

	notify_reloading(daemon->notify);
	if (daemon_load_config(&daemon->options, &config, &err) < 0 ||
	    metrics_move(daemon->metrics, config->metrics, &err) < 0) {
		log_line(LOG_ERR, "%s; the old config stays in force", err.message);
		metrics_note_config(daemon->metrics, false);
		notify_ready(daemon->notify, err.message);
		return;
	}
	config_free(daemon->config);
	daemon->config = STEAL(config);
	connections_review(daemon);
	whole = configured_apply(daemon, &err) >= 0;
	metrics_note_config(daemon->metrics, whole);
	log_line(LOG_INFO, "reloaded the config%s", whole ? "" : ", but not all of its sessions");
	notify_ready(daemon->notify, whole ? NULL : err.message);
}

static void daemon_trim(int fd, short what, void *context)
{
	malloc_trim(0);
}

void daemon_tidy(struct daemon *daemon)
{
	if (daemon->tidy && !evtimer_pending(daemon->tidy, NULL))
		timer_arm(daemon->tidy, NS_PER_S);
}

static void daemon_give_up(int fd, short what, void *context)
{
	((struct daemon *)context)->done = true;
}

static void daemon_stop(int number, short what, void *context)
{
	struct daemon *daemon = context;

	daemon->done = daemon->stopping;
	if (daemon->stopping)
		return;

	notify_stopping(daemon->notify);
	saved_retry(daemon->saved);
	daemon->stopping = true;
	daemon->server = server_free(daemon->server);
	sessions_shut_down(daemon);
	connections_shut_down(daemon);
	timer_arm(daemon->deadline, SHUTDOWN_TIME);
}

static int daemon_make_loop(struct daemon *daemon, struct error *err)
{
	CLEANUP(event_config_freep) struct event_config *wish = event_config_new();
	const int numbers[] = { SIGHUP, SIGTERM, SIGINT };

	if (!wish)
		return error_oom(err);
	event_config_require_features(wish, EV_FEATURE_ET);
	event_config_set_flag(wish, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
					    EVENT_BASE_FLAG_PRECISE_TIMER |
					    EVENT_BASE_FLAG_NO_CACHE_TIME);
	daemon->poller.base = daemon->base = event_base_new_with_config(wish);
	daemon->deadline = daemon->base ? timer_new(daemon->base, daemon_give_up, daemon) : NULL;
	daemon->tidy = daemon->base ? timer_new(daemon->base, daemon_trim, NULL) : NULL;
	if (!daemon->deadline || !daemon->tidy)
		return error_set(err, -EIO, REASON_FAILED, "cannot set up the event loop: %s",
				 strerror(errno));

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		daemon->signals[i] =
			event_watch(daemon->base, numbers[i], EV_SIGNAL | EV_PERSIST,
				    numbers[i] == SIGHUP ? daemon_reload : daemon_stop, daemon);
		if (!daemon->signals[i])
			return error_oom(err);
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	return 0;
}

static uint64_t raise_limit(int resource)
{
	struct rlimit limit = { 0 };

	getrlimit(resource, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(resource, &limit);
	return limit.rlim_cur;
}

int daemon_start(struct daemon *daemon, const struct options *options, struct error *err)
{
	const char *socket = options->socket ?: DEFAULT_SOCKET;
	const char *state_dir = options->state_dir;
	int r;

	*daemon = (struct daemon){ .options = *options, .poller.stats = &daemon->stats };
	list_init(&daemon->sessions);
	list_init(&daemon->watchers);
	list_init(&daemon->connections);
	list_init(&daemon->meters);
	list_init(&daemon->poller.targets);
	daemon->max_descriptors = raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_MEMLOCK);
	/* glibc aborts if memory is short at its first look-up, so that is not left to a request.
	 */
	getpwuid(0);
	loop_memory_install();
	/* A private daemon must not take over the sessions of the system's. */
	if (!state_dir && streq(socket, DEFAULT_SOCKET))
		state_dir = DEFAULT_STATE_DIR;

	r = daemon_load_config(options, &daemon->config, err);
	if (r >= 0)
		r = poller_survey(&daemon->poller, err);
	if (r >= 0)
		r = daemon_make_loop(daemon, err);
	if (r >= 0)
		r = server_new(&daemon->server, daemon, socket, err);
	if (r >= 0)
		r = saved_new(&daemon->saved, daemon, state_dir, err);
	if (r >= 0)
		r = notify_new(&daemon->notify, daemon, err);
	if (r >= 0)
		r = metrics_new(&daemon->metrics, daemon, err);
	if (r >= 0)
		r = metrics_move(daemon->metrics, daemon->config->metrics, err);
	if (r >= 0)
		r = privilege_drop(daemon, err);
	if (r < 0)
		return r;

	configured_apply(daemon, NULL);
	saved_restore(daemon->saved);
	metrics_note_config(daemon->metrics, true);
	log_line(LOG_INFO, "listening on %s", socket);
	notify_ready(daemon->notify, NULL);
	return 0;
}

int daemon_run(struct daemon *daemon, struct error *err)
{
	while (!daemon->done && !(daemon->stopping && list_empty(&daemon->connections))) {
		daemon->turn++;
		if (event_base_loop(daemon->base, EVLOOP_ONCE) < 0)
			return error_set(err, -EIO, REASON_FAILED, "the event loop failed: %s",
					 strerror(errno));
		notify_turn(daemon->notify);
	}
	return 0;
}

void daemon_done(struct daemon *daemon)
{
	daemon->stopping = true;
	server_free(daemon->server);
	sessions_shut_down(daemon);
	connections_close(daemon);
	saved_free(daemon->saved);
	metrics_free(daemon->metrics);
	meters_done(&daemon->meters);
	notify_free(daemon->notify);
	for (size_t i = 0; i < ARRAY_SIZE(daemon->signals); i++)
		event_drop(daemon->signals[i]);
	event_drop(daemon->deadline);
	event_drop(daemon->tidy);
	if (daemon->base)
		event_base_free(daemon->base);
	table_done_free(&daemon->accounts);
	poller_done(&daemon->poller);
	config_free(daemon->config);
}
