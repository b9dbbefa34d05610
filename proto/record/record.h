/* SPDX-License-Identifier: MIT */
/*
 * A record in memory. It borrows everything that it points to from its producer, and is valid only
 * during the call that hands it over. Absent is not zero: a member means something only while its
 * bit is set in `has`, so producers need not clear the rest.
 */
#pragma once

#include "arch/arch.h"
#include "base/text.h"
#include "record/fields.h"

struct json_object;

#define RECORD_FORMAT 1

enum record_type {
	RECORD_HEADER,
	RECORD_CONFIG,
	RECORD_SAMPLE,
	RECORD_BRANCH,
	RECORD_TASK,
	RECORD_MAP,
	RECORD_LOST,
	RECORD_STATE,
	RECORD_END,
	RECORD_RAW,
	RECORD_FRAME,
	RECORD_TYPE_COUNT,
};

/* The values of perf's CPU modes. */
enum mode {
	MODE_KERNEL = 1,
	MODE_USER,
	MODE_HYPERVISOR,
	MODE_GUEST_KERNEL,
	MODE_GUEST_USER,
	MODE_COUNT,
};

/* Laid out as perf's branch entry, so that a decoder can point into its input. */
struct lbr_entry {
	uint64_t from, to, flags;
};

#define LBR_MISPREDICTED BIT(0)
#define LBR_PREDICTED BIT(1) /* with neither bit, the CPU did not say */
#define LBR_CYCLES_SHIFT 4 /* 16 bits; 0 if unknown */
#define LBR_NO_FROM BIT(62) /* ours: that end was withheld, and is 0 */
#define LBR_NO_TO BIT(63)

static inline uint64_t lbr_cycles(const struct lbr_entry *entry)
{
	return entry->flags >> LBR_CYCLES_SHIFT & 0xffff;
}

/* A slot that the hardware never filled. It is no branch. */
static inline bool lbr_is_empty(const struct lbr_entry *entry)
{
	return !entry->from && !entry->to;
}

struct count {
	const struct text *event;
	uint64_t value;
};

#define SAMPLE_ARRAY(name, type) \
	struct name {            \
		size_t n;        \
		type const *at;  \
	}
SAMPLE_ARRAY(sample_texts, const struct text *);
SAMPLE_ARRAY(sample_counts, struct count);
SAMPLE_ARRAY(sample_stack, uint64_t); /* without perf's context markers */
SAMPLE_ARRAY(sample_lbr, struct lbr_entry);
SAMPLE_ARRAY(sample_bytes, uint8_t);

/* One value per bit of the mask, in perf's x86 numbering; an XMM register is two bits. */
struct sample_regs {
	uint64_t mask;
	const uint64_t *at;
};

#define MEMBER_UINT uint64_t
#define MEMBER_HEX uint64_t
#define MEMBER_BOOL uint64_t
#define MEMBER_MODE uint64_t /* enum mode */
#define MEMBER_MEM uint64_t /* perf's data_src word */
#define MEMBER_TSX uint64_t /* perf's transaction word */
#define MEMBER_TEXT const struct text *
#define MEMBER_TEXTS struct sample_texts
#define MEMBER_REGS struct sample_regs
#define MEMBER_COUNTS struct sample_counts
#define MEMBER_STACK struct sample_stack
#define MEMBER_LBR struct sample_lbr
#define MEMBER_BYTES struct sample_bytes

/* A `sample` or a `branch`. */
struct sample {
	uint64_t has;
#define X(id, name, kind, flags, help) MEMBER_##kind name;
	SAMPLE_FIELDS(X)
#undef X
	uint64_t cgroup_id; /* the kernel's, if its event has PERF_SAMPLE_CGROUP; it is no field */
};

enum task_change {
	TASK_PRESENT, /* it was there before the stream came to need it */
	TASK_FORK, /* a thread, or a process with a copy of its parent's mappings */
	TASK_EXEC, /* the process loses its mappings and its other threads */
	TASK_RENAME, /* the thread has a new name, or is in another cgroup */
	TASK_EXIT,
	TASK_CHANGE_COUNT,
};

struct task_record {
	enum task_change change;
	uint64_t time; /* 0 if unknown */
	uint32_t pid, tid;
	uint32_t ppid, ptid; /* of a fork: who made it */
	const char *comm; /* NULL if unknown */
	const char *cgroup; /* its path from now on, or "" if unknown; NULL leaves it as it was */
};

#define KERNEL_PID UINT32_MAX /* owns the kernel's mappings; they have no `pid` in JSON */
#define BUILD_ID_MAX 20
#define PATH_ANONYMOUS "[anon]"
#define PATH_UNMAPPED "[unmapped]"

#define MAP_READ 1
#define MAP_WRITE 2
#define MAP_EXEC 4
#define MAP_IS_SHARED 8
#define MAP_PROT_KNOWN 16

struct file_id {
	uint64_t inode; /* 0 if unknown, and then so is the device */
	uint64_t mtime; /* of a program without a build id, whose inode a rebuild may reuse; or 0 */
	uint32_t major, minor;
	uint8_t build_id_len;
	uint8_t build_id[BUILD_ID_MAX];
};

/* Replaces whatever the process had in [start, end). */
struct map_record {
	uint64_t time; /* 0 if unknown */
	uint32_t pid;
	uint32_t prot; /* MAP_READ, ... */
	uint64_t start, end, offset;
	const char *path; /* never NULL: a file, PATH_ANONYMOUS, [heap], [stack], ... */
	struct file_id id;
	uint64_t from; /* if it is exactly one allocation, where that began until now; else 0 */
};

/* Such a record leaves a hole. */
static inline bool map_is_unmapping(const struct map_record *map)
{
	return streq(map->path, PATH_UNMAPPED);
}

enum stage {
	STAGE_HARDWARE,
	STAGE_KERNEL,
	STAGE_CLIENT,
	STAGE_COUNT,
};

struct lost_record {
	uint64_t gen;
	uint64_t time; /* 0 if unknown */
	int cpu; /* -1 if unknown */
	enum stage stage;
	uint64_t count; /* 0: a possible loss that nobody could count */
};

/* The next bytes of a DS dump, for the root client that asked for one. */
struct raw_record {
	const void *data;
	size_t len; /* at most RAW_RECORD_MAX */
};

#define RAW_RECORD_MAX (256 * KIB)

/* What a `state` record is about. */
enum condition {
	CONDITION_UNKNOWN, /* of a later version */
	CONDITION_NOTICE,
	CONDITION_PAUSED,
	CONDITION_THROTTLED,
	CONDITION_ERROR,
	CONDITION_MULTIPLEXED,
	CONDITION_UNSAMPLED,
	CONDITION_CPU_OFFLINE,
	CONDITION_DETACHED,
	CONDITION_YIELDED,
	CONDITION_CLOCK_STEP,
	CONDITION_WAITING,
	CONDITION_COUNT,
};

struct state_record {
	enum condition condition;
	bool active; /* it begins; otherwise it ends, after @duration */
	bool has_cpu;
	uint32_t cpu, pid, tid; /* a pid or tid of 0 is absent */
	uint64_t time, duration;
	const char *reason; /* or NULL */
	int64_t realtime_offset; /* from a clock step on */
};

struct config_record {
	uint64_t gen, time, gap;
	bool has_gap;
	const char *source;
	struct json_object *events, *notices; /* arrays, or NULL */
	const char *line; /* the encoded record, if it has no JSON */
};

struct record {
	enum record_type type;
	union {
		struct sample sample; /* and branch */
		struct task_record task;
		struct map_record map;
		struct lost_record lost;
		struct raw_record raw;
		struct {
			/*
			 * A whole header, config, state, end or frame. Inside the daemon, a config
			 * or state may have NULL here, and only the members below.
			 */
			struct json_object *json;
			union {
				struct config_record config;
				struct state_record state;
			};
		};
	};
};

/* Where a producer sends its records. The callee may change the record. */
struct sink {
	void (*put)(struct sink *sink, struct record *record);
};

static inline bool record_is_sample(const struct record *record)
{
	return record->type == RECORD_SAMPLE || record->type == RECORD_BRANCH;
}

static inline bool record_is_json(const struct record *record)
{
	return record->type == RECORD_HEADER || record->type == RECORD_CONFIG ||
	       record->type == RECORD_STATE || record->type == RECORD_END ||
	       record->type == RECORD_FRAME;
}

/* The member behind a field, for code that walks the table. */
static inline void *sample_member(const struct sample *sample, enum field_id id)
{
	return (char *)sample + sample_fields[id].offset;
}

/* The words that JSON uses. Unused values are NULL. */
extern const char *const record_type_names[RECORD_TYPE_COUNT];
extern const char *const mode_names[MODE_COUNT];
extern const char *const task_change_names[TASK_CHANGE_COUNT];
extern const char *const stage_names[STAGE_COUNT];
extern const char *const tsx_flag_names[8]; /* by bit of the transaction word */

/* A new {"type": ...} object for the types that are held as JSON. */
struct json_object *record_json_new(enum record_type type);
/* A new `state` record: @state begins, or with !@active ends. @time 0 and @reason NULL are absent.
 */
struct json_object *record_state_new(const char *state, bool active, uint64_t time,
				     const char *reason);
struct json_object *state_to_json(const struct state_record *state);
/* Adds a sentence to the `notices` of a header, a config or a status. */
PRINTF(2, 3) void json_add_notice(struct json_object *json, const char *format, ...);
/* Makes @record one of @type that borrows @json, and reads the members of a config or state. */
void record_set_json(struct record *record, enum record_type type, struct json_object *json);
/* Hands @json to @sink as a record of @type, and releases it. */
void sink_put_json(struct sink *sink, enum record_type type, struct json_object *json);
