/* SPDX-License-Identifier: MIT */
#include <getopt.h>
#include <malloc.h>

#include "base/memory.h"
#include "daemon.h"

#define EXIT_USAGE 2

static const char usage[] =
	"Usage: dsd [OPTIONS]\n"
	"\n"
	"Runs PEBS, BTS and software sampling sessions, and streams their records to clients.\n"
	"It stays in the foreground. SIGHUP reloads the config; SIGTERM ends every stream.\n"
	"\n"
	"  --config FILE             default /etc/dsd/dsd.conf, which may be missing\n"
	"  --socket PATH             default /run/dsd/dsd.sock\n"
	"  --metrics HOST:PORT|off   where to serve /metrics, whatever the config says\n"
	"  --state-dir DIR           where named sessions are saved; default /var/lib/dsd,\n"
	"                            but nowhere with another --socket\n"
	"  --check-config            read the config, report any error and exit\n"
	"  --help, --version\n";

/* Returns an exit status, or -1 to go on. */
static int parse_arguments(int argc, char **argv, struct options *options, bool *check)
{
	static const struct option known[] = {
		{ "config", required_argument, NULL, 'c' },
		{ "socket", required_argument, NULL, 's' },
		{ "metrics", required_argument, NULL, 'm' },
		{ "state-dir", required_argument, NULL, 'd' },
		{ "check-config", no_argument, NULL, 'k' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};

	for (int letter; (letter = getopt_long(argc, argv, "hV", known, NULL)) >= 0;) {
		if (letter == 'c')
			options->config = optarg;
		else if (letter == 's')
			options->socket = optarg;
		else if (letter == 'm')
			options->metrics = optarg;
		else if (letter == 'd')
			options->state_dir = optarg;
		else if (letter == 'k')
			*check = true;
		else if (letter == 'h' || letter == 'V')
			return fputs(letter == 'h' ? usage : "dsd " DSD_VERSION "\n", stdout) < 0;
		else {
			log_line(LOG_ERR, "see `dsd --help`");
			return EXIT_USAGE;
		}
	}
	if (optind == argc)
		return -1;
	log_line(LOG_ERR, "unexpected argument '%s'; see `dsd --help`", argv[optind]);
	return EXIT_USAGE;
}

static int check_config(const struct options *options, struct error *err)
{
	CLEANUP(config_freep) struct config *config = NULL;
	int r = daemon_load_config(options, &config, err);

	if (r >= 0)
		printf("the config is valid, with %zu session%s\n", config->n_sessions,
		       config->n_sessions == 1 ? "" : "s");
	return r;
}

static int serve(const struct options *options, struct error *err)
{
	struct daemon daemon;
	int r;

	/* Otherwise glibc raises these as large blocks are freed, and then keeps such memory. */
	mallopt(M_MMAP_THRESHOLD, 512 * KIB);
	mallopt(M_TRIM_THRESHOLD, 2 * MIB);

	r = daemon_start(&daemon, options, err);
	if (r >= 0)
		r = daemon_run(&daemon, err);
	daemon_done(&daemon);
	return r;
}

/*
 * A small allocation that fails ends the daemon, and systemd starts it again. So the daemon checks
 * only those whose size a client or a workload decides: queues, histories, tables and the like.
 */
void allocation_failed(size_t bytes)
{
	static const char message[] = "dsd: out of memory; exiting\n";

	if (bytes >= 64 * KIB)
		return;
	(void)!write(STDERR_FILENO, message, sizeof(message) - 1);
	_exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
	struct options options = { 0 };
	bool check = false;
	struct error err;
	int status;

	log_open();
	status = parse_arguments(argc, argv, &options, &check);
	if (status >= 0)
		return status;

	if ((check ? check_config(&options, &err) : serve(&options, &err)) >= 0)
		return EXIT_SUCCESS;
	log_line(LOG_ERR, "%s", err.message);
	return EXIT_FAILURE;
}
