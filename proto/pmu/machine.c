/* SPDX-License-Identifier: MIT */
#include "pmu/machine.h"

#include <dirent.h>
#include <fcntl.h>
#include <strings.h>

#include "base/file.h"
#include "pmu/core.h"

#define FILE_MAX (64 * KIB)
#define DEVICES "sys/bus/event_source/devices"

DEFINE_CLEANUP(DIR, closedir)

/* A file without its last newline, or NULL. Valid until @text changes. */
static const char *read_text(int dir, const char *path, struct buf *text)
{
	if (file_read(dir, path, FILE_MAX, text) < 0)
		return NULL;
	while (text->len && text->data[text->len - 1] == '\n')
		text->len--;
	return buf_string(text);
}

static long read_number(int dir, const char *path, long absent)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	const char *s = read_text(dir, path, &text);

	return s && *s ? strtol(s, NULL, 10) : absent;
}

static bool read_cpus(int dir, const char *path, struct cpuset *ret)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	const char *s = read_text(dir, path, &text);

	return s && cpuset_parse(s, ret, NULL) >= 0;
}

static DIR *open_folder(int dir, const char *path)
{
	CLEANUP(closep) int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);

	if (folder)
		fd = -1;
	return folder;
}

static void pmu_list_add(struct pmu_list *list, const char *name, const char *value)
{
	array_grow(&list->entries, list->n);
	list->entries[list->n++] = (struct pmu_entry){ strdup(name), strdup(value) };
}

static void pmu_list_done(struct pmu_list *list)
{
	for (size_t i = 0; i < list->n; i++) {
		free(list->entries[i].name);
		free(list->entries[i].value);
	}
	free(list->entries);
}

static int entry_compare(const void *a, const void *b)
{
	return strcmp(((const struct pmu_entry *)a)->name, ((const struct pmu_entry *)b)->name);
}

static int pmu_list_read(struct pmu_list *list, int dir, const char *path)
{
	CLEANUP(closedirp) DIR *folder = open_folder(dir, path);
	CLEANUP(buf_done) struct buf text = { 0 };

	if (!folder)
		return errno == ENOENT ? 0 : -errno;
	for (struct dirent *entry; (entry = readdir(folder));) {
		/* NAME.scale and NAME.unit are no events. */
		if (strchr(entry->d_name, '.'))
			continue;
		errno = 0;
		if (!read_text(dirfd(folder), entry->d_name, &text)) {
			if (errno == EMFILE || errno == ENFILE)
				return -errno;
			continue;
		}
		pmu_list_add(list, entry->d_name, buf_string(&text));
	}
	if (list->n)
		qsort(list->entries, list->n, sizeof(*list->entries), entry_compare);
	return 0;
}

const char *pmu_list_find(const struct pmu_list *list, const char *name)
{
	for (size_t i = 0; i < list->n; i++)
		if (!strcasecmp(list->entries[i].name, name))
			return list->entries[i].value;
	return NULL;
}

/* The caller has made room for it. */
static struct pmu *machine_add_pmu(struct machine *machine, const char *name, uint32_t type)
{
	const bool atom = streq(name, "cpu_atom") || streq(name, "cpu_lowpower");
	struct pmu *pmu = &machine->pmus[machine->n_pmus++];

	*pmu = (struct pmu){ .type = type, .cpus = machine->present };
	snprintf(pmu->name, sizeof(pmu->name), "%s", name);
	pmu->is_core = streq(name, "cpu") || startswith(name, "cpu_");
	/* A type of core that has another name is newer than our table. */
	if (machine_is_intel(machine) && (atom || streq(name, "cpu") || streq(name, "cpu_core")))
		pmu->core = core_find(machine->family, machine->model, atom);
	return pmu;
}

static int machine_read_pmu(struct machine *machine, int devices, const char *name)
{
	/* A large server has hundreds of these, and only their names are needed. */
	const bool uncore = startswith(name, "uncore_");
	CLEANUP(closep)
	int dir = uncore ? -1 : openat(devices, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	long type = uncore ? INT32_MAX : dir < 0 ? -1 : read_number(dir, "type", -1);
	struct pmu *pmu;
	int r;

	if (type < 0)
		return errno == EMFILE || errno == ENFILE ? -errno : 0;
	if (array_grow(&machine->pmus, machine->n_pmus) < 0)
		return -ENOMEM;
	pmu = machine_add_pmu(machine, name, (uint32_t)type);
	pmu->is_uncore = uncore || (!pmu->is_core && !faccessat(dir, "cpumask", F_OK, 0));
	if (pmu->is_uncore)
		return 0;
	read_cpus(dir, "cpus", &pmu->cpus);
	pmu->max_precise = (unsigned int)read_number(dir, "caps/max_precise", 0);
	pmu->branches = (unsigned int)read_number(dir, "caps/branches", 0);
	r = pmu_list_read(&pmu->formats, dir, "format");
	r = r ?: pmu_list_read(&pmu->events, dir, "events");
	/* A kernel that is older than a hybrid part has one PMU for both types, whose codes differ.
	 */
	if (streq(name, "cpu") && pmu->core != core_find(machine->family, machine->model, true) &&
	    !pmu_list_find(&pmu->events, "mem-loads"))
		pmu->core = NULL;
	return r;
}

/* By type, which puts P-cores before E-cores. */
static int pmu_compare(const void *a, const void *b)
{
	uint32_t x = ((const struct pmu *)a)->type, y = ((const struct pmu *)b)->type;

	return (x > y) - (x < y);
}

static int machine_read_pmus(struct machine *machine, int root)
{
	CLEANUP(closedirp) DIR *devices = open_folder(root, DEVICES);
	int r = 0;

	/* A sandbox may hide the folder; software events need nothing from it. */
	if (!devices)
		return errno == ENOENT || errno == EACCES ? 0 : -errno;
	for (struct dirent *entry; !r && (entry = readdir(devices));) {
		errno = 0;
		if (entry->d_name[0] != '.')
			r = machine_read_pmu(machine, dirfd(devices), entry->d_name);
	}
	if (machine->n_pmus)
		qsort(machine->pmus, machine->n_pmus, sizeof(*machine->pmus), pmu_compare);
	return r;
}

static unsigned int parse_flags(char *list)
{
	static const struct {
		const char *name;
		enum machine_flag flag;
	} names[] = {
		{ "hypervisor", MACHINE_HYPERVISOR },
		{ "bts", MACHINE_BTS },
		{ "pti", MACHINE_PTI },
		{ "rtm", MACHINE_RTM },
		{ "la57", MACHINE_LA57 },
	};
	unsigned int flags = 0;

	for (char *word; (word = strsep(&list, " "));)
		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			if (streq(word, names[i].name))
				flags |= names[i].flag;
	return flags;
}

/* Only the first CPU's part: the kernel makes the rest on demand, and slowly. */
static void machine_read_cpuinfo(struct machine *machine, int root)
{
	CLEANUP(closep) int fd = openat(root, "proc/cpuinfo", O_RDONLY | O_CLOEXEC);
	char text[8192], *rest = text, *line;
	ssize_t len = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);

	text[MAX(len, 0)] = '\0';
	while ((line = strsep(&rest, "\n")) && *line) {
		char *value = strstr(line, ": ");

		if (!value)
			continue;
		line[strcspn(line, "\t:")] = '\0';
		value += 2;
		if (streq(line, "vendor_id"))
			snprintf(machine->vendor, sizeof(machine->vendor), "%s", value);
		else if (streq(line, "model name"))
			snprintf(machine->cpu_name, sizeof(machine->cpu_name), "%s", value);
		else if (streq(line, "cpu family"))
			machine->family = (unsigned int)strtoul(value, NULL, 10);
		else if (streq(line, "model"))
			machine->model = (unsigned int)strtoul(value, NULL, 10);
		else if (streq(line, "stepping"))
			machine->stepping = (unsigned int)strtoul(value, NULL, 10);
		else if (streq(line, "flags"))
			machine->flags = parse_flags(value);
	}
}

static void machine_read_kernel(struct machine *machine, int root)
{
	/* Where they are hidden, the kernel's defaults. */
	machine->paranoid = (int)read_number(root, "proc/sys/kernel/perf_event_paranoid", 2);
	machine->max_sample_rate =
		(uint64_t)read_number(root, "proc/sys/kernel/perf_event_max_sample_rate", 100000);
	machine->watchdog = read_number(root, "proc/sys/kernel/nmi_watchdog", 0) > 0;
}

int machine_new(struct machine **ret, const char *root, struct error *err)
{
	CLEANUP(machine_freep) struct machine *machine = calloc(1, sizeof(*machine));
	CLEANUP(closep) int dir = open(*root ? root : "/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	int r;

	errno = dir < 0 ? errno : EINVAL;
	if (dir < 0 || !read_cpus(dir, "sys/devices/system/cpu/online", &machine->online)) {
		r = -(errno ?: EINVAL);
		return error_set(err, r, REASON_FAILED,
				 "cannot read the list of CPUs in %s/sys/devices/system/cpu: %s%s",
				 root, strerror(-r), r == -ENOENT ? "; mount sysfs" : "");
	}
	read_cpus(dir, "sys/devices/system/cpu/present", &machine->present);
	cpuset_or(&machine->present, &machine->online);
	machine_read_cpuinfo(machine, dir);
	machine_read_kernel(machine, dir);

	r = machine_read_pmus(machine, dir);
	if (r < 0)
		return error_set(err, r, REASON_FAILED, "cannot read %s/" DEVICES ": %s", root,
				 strerror(-r));
	*ret = STEAL(machine);
	return 0;
}

static void machine_add_core(struct machine *machine, const char *name, const struct cpuset *cpus)
{
	static const char *const formats[][2] = {
		{ "cmask", "config:24-31" }, { "edge", "config:18" },
		{ "event", "config:0-7" },   { "inv", "config:23" },
		{ "ldlat", "config1:0-15" }, { "umask", "config:8-15" },
	};
	struct pmu *pmu = machine_add_pmu(machine, name, PERF_TYPE_RAW);

	pmu->cpus = *cpus;
	pmu->max_precise = pmu->core ? pmu->core->max_precise : 2;
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		pmu_list_add(&pmu->formats, formats[i][0], formats[i][1]);
}

struct machine *machine_new_intel(unsigned int family, unsigned int model,
				  const struct cpuset *cpus, const struct cpuset *atoms)
{
	struct machine *machine = malloc(sizeof(*machine));
	struct cpuset big = *cpus, small = atoms ? *atoms : (struct cpuset){ 0 };
	bool hybrid;

	*machine = (struct machine){
		.vendor = "GenuineIntel",
		.family = family,
		.model = model,
		.present = *cpus,
		.online = *cpus,
		.max_sample_rate = 100000,
		.pmus = calloc(3, sizeof(struct pmu)), /* two types of core, and BTS */
		.flags = MACHINE_BTS,
		.direct = true,
	};
	snprintf(machine->cpu_name, sizeof(machine->cpu_name), "Intel family %u model 0x%x", family,
		 model);

	cpuset_and(&small, cpus);
	cpuset_for_each(cpu, &small)
		cpuset_remove(&big, cpu);
	hybrid = cpuset_count(&small);
	if (cpuset_count(&big))
		machine_add_core(machine, hybrid ? "cpu_core" : "cpu", &big);
	if (hybrid)
		machine_add_core(machine, "cpu_atom", &small);
	machine_add_pmu(machine, "intel_bts", PERF_TYPE_MAX);
	return machine;
}

struct machine *machine_free(struct machine *machine)
{
	if (!machine)
		return NULL;
	for (size_t i = 0; i < machine->n_pmus; i++) {
		pmu_list_done(&machine->pmus[i].formats);
		pmu_list_done(&machine->pmus[i].events);
	}
	free(machine->pmus);
	free(machine);
	return NULL;
}

const struct pmu *machine_find_pmu(const struct machine *machine, const char *name)
{
	for (size_t i = 0; i < machine->n_pmus; i++)
		if (!strcasecmp(machine->pmus[i].name, name))
			return &machine->pmus[i];
	return NULL;
}

const struct pmu *machine_next_core(const struct machine *machine, const struct pmu *previous)
{
	for (size_t i = previous ? (size_t)(previous - machine->pmus) + 1 : 0; i < machine->n_pmus;
	     i++)
		if (machine->pmus[i].is_core)
			return &machine->pmus[i];
	return NULL;
}

bool machine_cpu_is_atom(const struct machine *machine, unsigned int cpu)
{
	for (const struct pmu *pmu = NULL; (pmu = machine_next_core(machine, pmu));)
		if (cpuset_has(&pmu->cpus, cpu))
			return pmu->core
				       ? pmu->core->kind >= CORE_GOLDMONT
				       : !streq(pmu->name, "cpu") && !streq(pmu->name, "cpu_core");
	return false;
}
