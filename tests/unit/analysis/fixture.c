// SPDX-License-Identifier: MIT
#include "fixture.h"

#include "record/parse.h"

static void put(struct fixture *f, struct record *record)
{
	const struct process *process = NULL;

	if (record_is_sample(record))
		process = tasks_name(f->tasks, &record->sample);
	else
		assert_int_equal(tasks_apply(f->tasks, record), 0);
	symbols_observe(f->symbols, f->tasks, record);
	report_take(f->report, process, record);
}

void put_json(struct fixture *f, const char *format, ...)
{
	struct record record;
	struct error err;
	va_list arguments;
	char line[1024];

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	for (char *quote = line; (quote = strchr(quote, '\''));)
		*quote = '"';
	assert_int_equal(parser_parse(f->parser, line, strlen(line), &record, &err), 1);
	put(f, &record);
}

static const struct text *text(struct fixture *f, const char *s)
{
	return text_pool_get(&f->texts, s, strlen(s));
}

void put_samples(struct fixture *f, size_t n, struct access access)
{
	const struct lbr_entry branch = { access.from, 0x9000,
					  access.mispredicted ? LBR_MISPREDICTED : LBR_PREDICTED };
	const struct sample sample = {
		.has = HAS(EVENT) | HAS(PID) | HAS(IP) | HAS(TIME) | (access.tid ? HAS(TID) : 0) |
		       (access.addr ? HAS(ADDR) : 0) | (access.mem ? HAS(MEM) : 0) |
		       (access.latency ? HAS(LATENCY) : 0) | (access.period ? HAS(PERIOD) : 0) |
		       (access.sym ? HAS(SYM) : 0) | (access.from ? HAS(LBR) : 0),
		.event = text(f, access.event ?: "loads"),
		.pid = PID,
		.tid = access.tid,
		.ip = 0x1000,
		.addr = access.addr,
		.mem = access.mem,
		.latency = access.latency,
		.period = access.period,
		.sym = text(f, access.sym ?: ""),
		.lbr = { 1, &branch },
	};

	while (n--) {
		struct record record = { RECORD_SAMPLE, .sample = sample };

		record.sample.time = f->time += NS_PER_US;
		put(f, &record);
	}
}

int fixture_start(struct fixture **ret, uint64_t kinds)
{
	struct fixture *f = *ret = calloc(1, sizeof(*f));
	struct error err;

	if (!f || symbols_new(&f->symbols, NULL, &err) < 0 || parser_new(&f->parser) < 0)
		return -1;
	f->tasks = tasks_new();
	f->report = report_new(f->symbols, kinds);
	put_json(f, "{'type':'config','gen':1,'events':[{'name':'loads','period':10}]}");
	put_json(f, "{'type':'task','change':'present','pid':%d,'tid':%d,'comm':'main'}", PID, PID);
	put_json(f,
		 "{'type':'map','pid':%d,'start':'0x10000000','end':'0x90000000','offset':'0x0',"
		 "'prot':'rw-p','path':'[anon]'}",
		 PID);
	return 0;
}

int fixture_setup(void **state)
{
	return fixture_start((struct fixture **)state, BIT(REPORT_KIND_COUNT) - 1);
}

int fixture_teardown(void **state)
{
	struct fixture *f = *state;

	json_object_put(f->answer);
	report_free(f->report);
	symbols_free(f->symbols);
	tasks_free(f->tasks);
	parser_free(f->parser);
	text_pool_done(&f->texts);
	free(f);
	return 0;
}

void ask(struct fixture *f, enum report_kind kind)
{
	json_object_put(f->answer);
	f->answer = report_to_json(f->report, kind, &f->query);
	assert_non_null(f->answer);
}

const char *at(struct fixture *f, const char *pointer)
{
	struct json_object *value;

	return json_pointer_get(f->answer, pointer, &value) < 0 ? "absent"
								: json_object_get_string(value);
}

const char *limits_of(struct fixture *f, const char *kind)
{
	struct json_object *list = json_get(f->answer, "limits", json_type_array);
	static char texts[4096];
	size_t len = 0;

	texts[0] = '\0';
	for (size_t i = 0; i < json_length(list) && len < sizeof(texts); i++) {
		struct json_object *limit = json_object_array_get_idx(list, i);

		if (!kind || streq(json_get_string(limit, "kind"), kind))
			len += (size_t)snprintf(texts + len, sizeof(texts) - len, "%s",
						json_get_string(limit, "text"));
	}
	return texts;
}
