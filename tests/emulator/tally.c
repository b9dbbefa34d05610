// SPDX-License-Identifier: MIT
/* What the PMU has produced and which rules were broken, for tests to compare with. */
#include "pmu.h"

#include <err.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#define SELECT_CONFIG 0xff84ffff
#define SYSCALL_EXECVE 59
#define SYSCALL_EXIT_GROUP 231
/* Leaves out the PCID, and the bit by which KPTI's two tables differ. */
#define CR3_TABLE (BIT(52) - BIT(13))

/* The last one takes all further address spaces. */
static struct space {
	uint64_t table, records[3];
	uint32_t label;
	bool ended;
} spaces[512];
static unsigned int n_spaces;

static char breaches[32][160];
static unsigned int n_breaches;

/* Each entry is this, and then the record. harness/pmu.py reads them. */
struct log_entry {
	uint8_t cpu, kind, dropped, user;
	uint32_t size;
	uint64_t counters, offset, fs_base, table;
};
static FILE *record_log;

void tally_start(int log_fd)
{
	record_log = fdopen(log_fd, "w");
	if (!record_log)
		err(1, "cannot open the log of records");
}

/* The last one takes all further events. */
struct event_tally *tally_for_event(struct cpu *cpu, unsigned int counter, uint64_t select)
{
	struct event_tally wanted = { .counter = counter, .config = select & SELECT_CONFIG };
	struct event_tally *tally = cpu->event_tallies;

	for (unsigned int i = 0; i < cpu->n_event_tallies; i++)
		if (tally[i].counter == counter && tally[i].config == wanted.config)
			return &tally[i];
	if (cpu->n_event_tallies < LENGTH(cpu->event_tallies))
		tally[cpu->n_event_tallies++] = wanted;
	return &tally[cpu->n_event_tallies - 1];
}

static struct space *find_space(uint64_t table)
{
	for (unsigned int i = n_spaces; i--;)
		if (spaces[i].table == table && !spaces[i].ended)
			return &spaces[i];
	return NULL;
}

static struct space *current_space(const struct cpu *cpu)
{
	uint64_t table = machine.cr3(cpu->id) & CR3_TABLE;
	struct space *space = find_space(table);

	if (space)
		return space;
	if (n_spaces < LENGTH(spaces))
		spaces[n_spaces++] = (struct space){ .table = table };
	return &spaces[n_spaces - 1];
}

void tally_label(const struct cpu *cpu, uint32_t label)
{
	struct space *space = current_space(cpu);

	/* Its last owner ended unseen. */
	if (space->label && space->label != label) {
		space->ended = true;
		space = current_space(cpu);
	}
	space->label = label;
}

/* Linux soon gives the page table of a process that exits, or calls exec, to another. */
void tally_syscall(const struct cpu *cpu)
{
	struct space *space = find_space(machine.cr3(cpu->id) & CR3_TABLE);
	struct registers regs;

	if (!space)
		return;
	machine.registers(cpu->id, cpu->caller, &regs);
	space->ended = regs.general[0] == SYSCALL_EXIT_GROUP || regs.general[0] == SYSCALL_EXECVE;
}

void tally_record(struct cpu *cpu, enum record_kind kind, const struct record *record,
		  uint64_t offset, bool dropped)
{
	struct space *space = current_space(cpu);

	space->records[kind]++;
	if (kind == RECORD_BTS) {
		cpu->tally.bts++;
		cpu->tally.bts_dropped += dropped;
	} else if (kind == RECORD_PEBS) {
		cpu->tally.pebs++;
		cpu->tally.pebs_dropped += dropped;
		cpu->tally.collisions += __builtin_popcountll(record->counters) > 1;
	} else {
		cpu->tally.ibs++;
	}
	for_each_counter(i, record->counters) {
		cpu->pmu.counters[i].tally->records++;
		cpu->pmu.counters[i].tally->dropped += dropped;
	}

	if (settings.log) {
		struct log_entry entry = {
			cpu->id,	  kind,	  dropped,	   record->user, record->size,
			record->counters, offset, record->fs_base, space->table
		};

		fwrite(&entry, sizeof(entry), 1, record_log);
		fwrite(record->words, record->size, 1, record_log);
	}
}

/* Each text is kept once. It must need no escaping in JSON. */
void breach(const struct cpu *cpu, const char *format, ...)
{
	char text[sizeof(*breaches)];
	int length = snprintf(text, sizeof(text), "CPU %u: ", cpu->id);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + length, sizeof(text) - length, format, arguments);
	va_end(arguments);
	for (unsigned int i = 0; i < n_breaches; i++)
		if (strcmp(breaches[i], text) == 0)
			return;
	if (n_breaches < LENGTH(breaches))
		memcpy(breaches[n_breaches++], text, sizeof(text));
}

static void print_cpu(FILE *out, const struct cpu *cpu)
{
	fprintf(out, "%s{", cpu->id ? "," : "");
#define PRINT(name) fprintf(out, "\"" #name "\":%" PRIu64 ",", cpu->tally.name);
	TALLIES(PRINT)
#undef PRINT
	fprintf(out, "\"events\":[");
	for (unsigned int i = 0; i < cpu->n_event_tallies; i++) {
		const struct event_tally *t = &cpu->event_tallies[i];

		fprintf(out, "%s[%u,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]",
			i ? "," : "", t->counter, t->config, t->events, t->overflows, t->records,
			t->dropped);
	}
	fprintf(out, "]}");
}

void tally_print(FILE *out)
{
	if (fflush(record_log))
		err(1, "cannot write the log of records");
	fprintf(out, "{\"chaos_places\":%u,\"cpus\":[", chaos_places());
	for (unsigned int id = 0; id < machine.cpus; id++)
		print_cpu(out, &cpus[id]);
	fprintf(out, "],\"spaces\":[");
	for (unsigned int i = 0; i < n_spaces; i++) {
		const struct space *s = &spaces[i];

		fprintf(out, "%s[%" PRIu64 ",%u,%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]", i ? "," : "",
			s->table, s->label, s->records[RECORD_BTS], s->records[RECORD_PEBS],
			s->records[RECORD_IBS]);
	}
	fprintf(out, "],\"breaches\":[");
	for (unsigned int i = 0; i < n_breaches; i++)
		fprintf(out, "%s\"%s\"", i ? "," : "", breaches[i]);
	fprintf(out, "]}");
}

/* Counters point to their tallies, and a running process keeps its label. */
void tally_reset(void)
{
	unsigned int kept = 0;

	for (unsigned int id = 0; id < machine.cpus; id++) {
		struct cpu *cpu = &cpus[id];

		memset(&cpu->tally, 0, sizeof(cpu->tally));
		for (unsigned int i = 0; i < cpu->n_event_tallies; i++) {
			struct event_tally *t = &cpu->event_tallies[i];

			*t = (struct event_tally){ .counter = t->counter, .config = t->config };
		}
	}
	for (unsigned int i = 0; i < n_spaces; i++)
		if (spaces[i].label && !spaces[i].ended)
			spaces[kept++] =
				(struct space){ spaces[i].table, .label = spaces[i].label };
	n_spaces = kept;
	n_breaches = 0;
	chaos_reset();
	rewind(record_log);
	if (ftruncate(fileno(record_log), 0))
		err(1, "cannot empty the log of records");
}
