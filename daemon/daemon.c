/* SPDX-License-Identifier: MIT */
#include "daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

#include "core/blocking.h"
#include "core/privilege.h"
#include "core/sweeper.h"
#include "rpc/server.h"
#include "session/load.h"
#include "session/saved.h"
#include "session/session.h"

#define DEFAULT_CONFIG "/etc/dsd/dsd.conf"
#define DEFAULT_SOCKET "/run/dsd/dsd.sock"
#define DEFAULT_STATE_DIR "/var/lib/dsd"
#define CONFIG_KEY BIT(40) /* no user's */
#define FIRST_DESCRIPTORS 65536
#define SHUTDOWN_TIME (3 * NS_PER_S) /* for the watchers to take the rest of their streams */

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

/* The config names a group, and looking that up may block. */
struct config_read {
	struct blocking call;
	struct options options;
	struct config *config;
	int result;
	struct error err;
};

static void config_read_run(struct blocking *call)
{
	struct config_read *read = container_of(call, struct config_read, call);

	read->result = daemon_load_config(&read->options, &read->config, &read->err);
}

static void config_read_free(struct blocking *call)
{
	struct config_read *read = container_of(call, struct config_read, call);

	config_free(read->config);
	free(read);
}

static void daemon_begin_reload(struct daemon *daemon)
{
	struct config_read *read = malloc(sizeof(*read));

	*read = (struct config_read){ { config_read_run, NULL, config_read_free, CONFIG_KEY },
				      daemon->options };
	daemon->reload_asked = false;
	daemon->reading = &read->call;
	notify_reloading();
	blocking_start(daemon->reading);
}

static void daemon_reload(struct daemon *daemon)
{
	struct config_read *read = container_of(daemon->reading, struct config_read, call);
	CLEANUP(config_freep) struct config *config = STEAL(read->config);
	const int r = read->result;
	struct error err = read->err;

	daemon->reading = blocking_free(daemon->reading);
	if (r < 0 || metrics_move(&daemon->metrics, config->metrics, &err) < 0) {
		log_line(LOG_ERR, "%s; the old config stays in force", err.message);
		metrics_note_config(&daemon->metrics, false);
		notify_ready(&daemon->notify, err.message);
		return;
	}
	SWAP(*daemon->config, *config);
	connections_recheck(&daemon->connections);
	sessions_load_config(&daemon->sessions);
	daemon->phase = DAEMON_RELOADING;
}

/* The sessions of a start or a reload are all in place. */
static void daemon_ready(struct daemon *daemon)
{
	const char *trouble = daemon->sessions.load_error.message;

	if (daemon->phase == DAEMON_STARTING) {
		saved_follow_sessions(daemon->sessions.saved, true);
		server_start(daemon->server);
		log_line(LOG_INFO, "listening on %s", daemon->options.socket);
	} else {
		log_line(LOG_INFO, "reloaded the config%s",
			 *trouble ? ", but not all of its sessions" : "");
	}
	metrics_note_config(&daemon->metrics, !*trouble);
	notify_ready(&daemon->notify, *trouble ? trouble : NULL);
	daemon->phase = DAEMON_SERVING;
}

static void daemon_give_up(int fd, short what, void *daemon)
{
	((struct daemon *)daemon)->phase = DAEMON_DONE;
}

static void daemon_signal(int number, short what, void *context)
{
	struct daemon *daemon = context;

	if (number == SIGHUP) {
		daemon->reload_asked = true;
	} else if (daemon->phase >= DAEMON_STOPPING) {
		daemon->phase = DAEMON_DONE;
	} else {
		daemon->phase = DAEMON_STOPPING;
		notify_stopping(&daemon->notify);
		daemon->server = server_free(daemon->server);
		sessions_shut_down(&daemon->sessions);
		timer_arm(daemon->deadline, SHUTDOWN_TIME);
	}
}

static uint64_t raise_limit(int resource)
{
	struct rlimit limit = { 0 };

	getrlimit(resource, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(resource, &limit);
	return limit.rlim_cur;
}

/* With threads, the kernel sleeps for an RCU grace period whenever this table grows. */
static void grow_descriptor_table(uint64_t limit)
{
	int fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)MIN(limit, FIRST_DESCRIPTORS) - 1);

	closep(&fd);
}

static int daemon_drop_privileges(struct daemon *daemon, struct error *err)
{
	struct host *host = &daemon->sessions.poller.host;
	/* Debian's paranoid level 3 and breakpoints on kernel addresses take CAP_SYS_ADMIN. */
	int r = privilege_drop(host->machine->paranoid > 2 || daemon->config->kernel_breakpoints,
			       err);

	host->may_monitor = privilege_has(CAP_PERFMON) || privilege_has(CAP_SYS_ADMIN);
	host->may_lock = privilege_has(CAP_IPC_LOCK);
	return r;
}

int daemon_start(struct daemon *daemon, const struct options *options, struct error *err)
{
	const int signals[] = { SIGHUP, SIGTERM, SIGINT };
	struct sessions *sessions = &daemon->sessions;
	int r;

	*daemon = (struct daemon){ .options = *options };
	daemon->options.socket = options->socket ?: DEFAULT_SOCKET;
	/* A private daemon must not take over the sessions of the system's. */
	if (!options->state_dir && streq(daemon->options.socket, DEFAULT_SOCKET))
		daemon->options.state_dir = DEFAULT_STATE_DIR;
	raise_limit(RLIMIT_MEMLOCK);
	r = loop_open(err) ?: blocking_open(err) ?: daemon_load_config(options, &daemon->config, err);
	if (r < 0)
		return r;

	sweeper_open();
	sessions_init(sessions, daemon->config);
	sessions->accounts.max_descriptors = raise_limit(RLIMIT_NOFILE);
	grow_descriptor_table(sessions->accounts.max_descriptors);
	connections_init(&daemon->connections, sessions);
	daemon->metrics = (struct metrics){ sessions, .facts.started = clock_ns(CLOCK_REALTIME) };
	notify_init(&daemon->notify, sessions);
	daemon->deadline = timer_new(daemon_give_up, daemon);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		daemon->signals[i] =
			event_watch(signals[i], EV_SIGNAL | EV_PERSIST, daemon_signal, daemon);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	r = poller_survey(&sessions->poller, err);
	if (r >= 0)
		r = server_new(&daemon->server, &daemon->connections, daemon->options.socket, err);
	if (r >= 0)
		r = saved_new(&sessions->saved, sessions, daemon->options.state_dir, err);
	if (r >= 0)
		r = metrics_move(&daemon->metrics, daemon->config->metrics, err);
	if (r >= 0)
		r = daemon_drop_privileges(daemon, err);
	if (r < 0)
		return r;

	sessions_load_config(sessions);
	sessions_load_saved(sessions);
	return 0;
}

/* Between two turns of the loop: goes on to the next phase, if the present one is over. */
static void daemon_advance(struct daemon *daemon)
{
	if (daemon->phase == DAEMON_SERVING && daemon->reading && daemon->reading->finished)
		daemon_reload(daemon);
	if (daemon->phase < DAEMON_SERVING && !sessions_are_loading(&daemon->sessions))
		daemon_ready(daemon);
	if (daemon->phase == DAEMON_SERVING && daemon->reload_asked && !daemon->reading)
		daemon_begin_reload(daemon);

	if (daemon->phase == DAEMON_STOPPING && list_empty(&daemon->sessions.all)) {
		connections_shut_down(&daemon->connections);
		if (list_empty(&daemon->connections.all))
			daemon->phase = DAEMON_DONE;
	}
	notify_turn(&daemon->notify);
}

int daemon_run(struct daemon *daemon, struct error *err)
{
	for (daemon_advance(daemon); daemon->phase != DAEMON_DONE; daemon_advance(daemon))
		if (loop_turn(true) < 0)
			return error_set(err, -EIO, REASON_FAILED, "the event loop failed: %s",
					 strerror(errno));
	return 0;
}

void daemon_done(struct daemon *daemon)
{
	daemon->phase = DAEMON_DONE;
	if (daemon->config) {
		server_free(daemon->server);
		metrics_done(&daemon->metrics);
		sessions_shut_down(&daemon->sessions);
		sessions_settle(&daemon->sessions);
		connections_done(&daemon->connections);
		sessions_done(&daemon->sessions);
		notify_done(&daemon->notify);
		for (size_t i = 0; i < ARRAY_SIZE(daemon->signals); i++)
			event_drop(daemon->signals[i]);
		event_drop(daemon->deadline);
		config_free(daemon->config);
	}
	daemon->reading = blocking_free(daemon->reading);
	blocking_close();
	sweeper_close();
	loop_close();
}
