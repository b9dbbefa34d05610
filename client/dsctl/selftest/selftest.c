// SPDX-License-Identifier: MIT
/*
 * Each workload runs in a fork, so its code and memory have the addresses that they have here. It
 * waits on a pipe until its session runs, and the session ends when it exits.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "arch/arch.h"
#include "base/text.h"
#include "ui/sheet.h"
#include "input/input.h"
#include "ui/interrupt.h"
#include "input/rpc.h"
#include "dsctl/verb.h"
#include "dsctl/selftest/trial.h"

#define TRIAL_LIMIT (120 * NS_PER_S)

enum verdict {
	VERDICT_PASSED,
	VERDICT_FAILED,
	VERDICT_SKIPPED,
	VERDICT_COUNT,
};

static const char *const source_names[] = { "kmod", "perf" };
static const char *const verdict_names[VERDICT_COUNT] = { "passed", "failed", "skipped" };

struct workload {
	void *memory;
	size_t bytes;
	int gate; /* takes the number of rounds */
	pid_t child;
};

struct trial_session {
	struct input_stage stage;
	struct trial_counts counts;
	struct workload *workload;
	const char *socket, *source;
	struct json_object *result;
	struct trial_session *second; /* runs within this one, whose records wait meanwhile */
};

static void workload_done(struct workload *workload)
{
	closep(&workload->gate);
	if (workload->child > 0) {
		kill(workload->child, SIGKILL);
		waitpid(workload->child, NULL, 0);
	}
	if (workload->memory != MAP_FAILED)
		munmap(workload->memory, workload->bytes);
}

static int workload_fork(struct workload *workload, const struct trial *trial, struct error *err)
{
	uint64_t rounds;
	int ends[2];

	workload->bytes = trial_bytes(trial);
	workload->memory = mmap(NULL, workload->bytes, PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (workload->memory == MAP_FAILED || pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, -errno, REASON_FAILED, "cannot prepare the workload: %s",
				 strerror(errno));
	/* A huge page is one fault for many rounds; to a chase it spares misses of the TLB. */
	madvise(workload->memory, workload->bytes,
		trial->hardware ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);

	workload->gate = ends[1];
	workload->child = fork();
	if (workload->child == 0) {
		close(ends[1]);
		prctl(PR_SET_NAME, "dsd-selftest");
		if (read(ends[0], &rounds, sizeof(rounds)) == sizeof(rounds))
			trial_run(trial, workload->memory, workload->bytes, rounds);
		_exit(0);
	}
	close(ends[0]);
	if (workload->child < 0)
		return error_set(err, -errno, REASON_FAILED, "cannot start the workload: %s",
				 strerror(errno));
	return 0;
}

static int trial_session_run(struct trial_session *session, struct error *err)
{
	const struct trial *trial = session->counts.trial;
	const struct workload *workload = session->workload;
	CLEANUP(spec_done) struct spec spec = {};
	CLEANUP(input_freep) struct input *input = NULL;
	char pid[32], period[32];
	int r;

	session->counts.pid = (uint64_t)workload->child;
	session->counts.memory = (uintptr_t)workload->memory;
	session->counts.bytes = workload->bytes;
	snprintf(pid, sizeof(pid), "%d", workload->child);
	snprintf(period, sizeof(period), "%llu", (unsigned long long)trial->period);
	r = spec_set(&spec, SPEC_EVENT, trial->event, err)
		    ?: spec_set(&spec, SPEC_PERIOD, period, err)
		       ?: spec_set(&spec, SPEC_PID, pid, err)
			  ?: spec_set(&spec, SPEC_SOURCE, session->source, err);
	if (r >= 0)
		r = input_new(&input,
			      &(struct input_options){ .socket = session->socket,
						       .spec = spec,
						       .duration = TRIAL_LIMIT },
			      &session->stage, err);
	return r < 0 ? r : input_run(input, err);
}

static int trial_session_take(struct input_stage *stage, const struct process *process,
			      struct record *record, struct error *err)
{
	struct trial_session *session = container_of(stage, struct trial_session, stage);
	const struct trial *trial = session->counts.trial;
	int *gate = &session->workload->gate;

	if (record->type == RECORD_HEADER) {
		json_set_string(session->result, "source", json_get_string(record->json, "source"));
	} else if (record->type == RECORD_CONFIG && *gate >= 0 && session->second) {
		return trial_session_run(session->second, err);
	} else if (record->type == RECORD_CONFIG && *gate >= 0) {
		const uint64_t rounds = trial->rounds;

		/* If the workload is gone, the session ends without samples and fails. */
		if (write(*gate, &rounds, sizeof(rounds)) < 0)
			diag("cannot release the workload: %s", strerror(errno));
		closep(gate);
	}
	trial_count(&session->counts, record);
	return 0;
}

static void keep_notice(const char *line, void *notices)
{
	json_append(notices, json_string(startswith(line, "dsctl: ") ?: line));
}

/* A session that is refused for a reason is skipped; one that breaks has failed. */
static enum verdict try(const struct trial *trial, const char *socket, const char *source,
			struct json_object *result)
{
	CLEANUP(workload_done) struct workload workload = { .memory = MAP_FAILED, .gate = -1 };
	struct trial_session first = {
		{ .take = trial_session_take }, { trial }, &workload, socket, source, result
	};
	struct trial_session second = first;
	struct error err = {};
	int r;

	second.counts.trial = trial->beside;
	first.second = trial->beside ? &second : NULL;
	json_set_string(result, "source", source);
	json_set_string(result, "workload", trial->name);
	json_set_string(result, "event", trial->event);
	json_set_string(result, "second_event", trial->beside ? trial->beside->event : NULL);
	diag_divert(keep_notice, json_set(result, "notices", json_object_new_array()));
	r = workload_fork(&workload, trial, &err) ?: trial_session_run(&first, &err);
	diag_divert(NULL, NULL);

	if (r >= 0) {
		struct json_object *checks = json_set(result, "checks", json_object_new_array());
		bool passed = trial_judge(&first.counts, checks, "");

		if (trial->beside)
			passed &= trial_judge(&second.counts, checks, "-2");
		return passed ? VERDICT_PASSED : VERDICT_FAILED;
	}
	json_set_string(result, "reason", err.message);
	return err.reason == REASON_FAILED || err.reason == REASON_INVALID ? VERDICT_FAILED
									   : VERDICT_SKIPPED;
}

static const char *member(struct json_object *json, const char *key)
{
	return json_get_string(json, key) ?: "?";
}

static void print_machine(struct json_object *info)
{
	struct json_object *cpu = json_get(info, "cpu", json_type_object);

	print_line("dsd %s on Linux %s, access %s", member(info, "version"), member(info, "kernel"),
		   member(info, "access"));
	print_line("%s (family %u, model 0x%x, stepping %u)", member(cpu, "name"),
		   (unsigned int)json_get_uint(cpu, "family"),
		   (unsigned int)json_get_uint(cpu, "model"),
		   (unsigned int)json_get_uint(cpu, "stepping"));
	json_for_each(check, json_get(info, "checks", json_type_array))
		if (strstr(member(check, "id"), "kmod"))
			print_wrapped("module: ", member(check, "detail"));
}

static void print_result(struct json_object *result)
{
	const char *second = json_get_string(result, "second_event");

	print_line("%s", "");
	print_line("%s %s (%s%s%s): %s", member(result, "source"), member(result, "workload"),
		   member(result, "event"), second ? " beside " : "", second ?: "",
		   member(result, "verdict"));
	if (json_has(result, "reason"))
		print_wrapped("  ", member(result, "reason"));
	json_for_each(check, json_get(result, "checks", json_type_array)) {
		print_line("  %-8s %-14s %s", member(check, "verdict"), member(check, "check"),
			   member(check, "detail"));
	}
	json_for_each(notice, json_get(result, "notices", json_type_array))
		print_wrapped("  note: ", json_object_get_string(notice));
	fflush(stdout);
}

struct score {
	unsigned int verdicts[VERDICT_COUNT];
	bool hardware; /* some trial sampled through a real PMU */
	bool emulated; /* the CPU's name says so */
};

static void try_source(const struct args *args, const char *source, struct json_object *results,
		       struct score *score)
{
	for (const struct trial *trial = trials; trial->name && !interrupt.requested; trial++) {
		CLEANUP(json_object_putp) struct json_object *result = NULL;
		enum verdict verdict;

		if ((!trial->hardware || (trial->expects & EXPECT_IBS)) && streq(source, "kmod"))
			continue;
		result = json_object_new_object();
		verdict = try(trial, args->input.socket, source, result);
		if (interrupt.requested)
			return;
		json_set_string(result, "verdict", verdict_names[verdict]);
		score->verdicts[verdict]++;
		score->hardware |=
			trial->hardware && !score->emulated && json_has(result, "checks");
		if (!args->json)
			print_result(result);
		json_append(results, STEAL(result));
	}
}

static void print_score(const struct score *score)
{
	print_line("%s", "");
	print_line("%u passed, %u failed, %u skipped.", score->verdicts[VERDICT_PASSED],
		   score->verdicts[VERDICT_FAILED], score->verdicts[VERDICT_SKIPPED]);
	print_wrapped("",
		      score->hardware
			      ? "Please put this report, whatever it says, in an issue in the "
				"project's tracker: dsd's PEBS and BTS sampling has not been "
				"checked on real hardware. The report holds no address, and "
				"names no host or user."
		      : score->emulated
			      ? "The PMU is emulated, so no hardware was tested."
			      : "No PEBS or BTS hardware was tested; `dsctl doctor` says what is "
				"missing.");
}

static int run_selftest(const struct args *args, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *info = NULL, *report = NULL;
	const char *only = args->own[0];
	struct json_object *results;
	struct score score = {};
	int r;

	if (only && !streq(only, "kmod") && !streq(only, "perf"))
		return error_usage(err, "--source takes kmod or perf here, not '%s'", only);
	if (!ARCH_IS_X86)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "the workloads of the self-test are for x86-64; run it there");
	r = rpc_call(args->input.socket, "daemon.info", NULL, &info, err);
	if (r < 0)
		return r;

	score.emulated =
		strstr(member(json_get(info, "cpu", json_type_object), "name"), "emulated");
	report = json_object_new_object();
	json_object_object_foreach(info, key, value)
		if (streq(key, "version") || streq(key, "kernel") || streq(key, "cpu") ||
		    streq(key, "access") || streq(key, "checks"))
			json_set(report, key, json_object_get(value));
	results = json_set(report, "results", json_object_new_array());
	if (!args->json)
		print_machine(info);
	for (size_t i = 0; i < ARRAY_SIZE(source_names); i++)
		if (!only || streq(only, source_names[i]))
			try_source(args, source_names[i], results, &score);
	if (interrupt.requested)
		return error_set(err, -EINTR, REASON_FAILED, "the self-test was interrupted");

	for (size_t i = 0; i < VERDICT_COUNT; i++)
		json_set_uint(report, verdict_names[i], score.verdicts[i]);
	json_set_bool(report, "hardware", score.hardware);
	if (args->json)
		print_json(report);
	else
		print_score(&score);
	return score.verdicts[VERDICT_FAILED] || !score.verdicts[VERDICT_PASSED];
}

const struct verb verb_selftest = {
	.name = "selftest",
	.usage = "[--source kmod|perf] [--json]",
	.summary = "Check sampling against workloads with known answers",
	.details =
		"Runs a pointer chase, stores and a branch loop through each source, also with "
		"two\n"
		"sessions side by side. Checks instructions, addresses, levels, latencies and\n"
		"counts. Exits 1 if a check failed, or if nothing could be run. On a hybrid CPU,\n"
		"choose the cores with taskset.\n",
	.takes = TAKES_JSON,
	.options =
		(const struct verb_option[]){ { "source", 0, "NAME", "Try only this source" }, {} },
	.run = run_selftest,
};
