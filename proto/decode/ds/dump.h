/* SPDX-License-Identifier: MIT */
/*
 * A DS dump: a session's rings as the driver wrote them, with all that it takes to decode them
 * elsewhere. It is a run of sections, each a struct ds_section and its content. Every configuration
 * is a part: a DESCRIPTION, then CPU, RING and TOTALS sections, then an END. Around a reprogram the
 * sections of two parts interleave. Readers skip sections, and members, that they do not know.
 *
 * Numbers are little-endian. A part decodes to one generation, and one without an END was cut
 * short. The reader checks its own count of records against the TOTALS. The DESCRIPTION has
 * `format`, `abi`, `source`, `version`, `kernel`, `cpu`, `hardware`, `tsc_khz`, `time`, `buffer`,
 * `cpus`, `request`, `events`, `notices`, `pebs` (each event's `name`, `fields` and `regs` mask)
 * and `bts` (its name).
 */
#pragma once

#include "base/json.h"
#include "decode/ds/cursor.h"

#define DS_DUMP_FORMAT 1

/* Tags are 8 bytes. A dump begins with a description, so that tag is the file's magic. */
#define DS_TAG_DESCRIPTION "DSDUMP\r\n" /* JSON, padded with spaces */
#define DS_TAG_CPU "CPU     " /* struct dsd_cpu_info; before its RING, and again if it changes */
#define DS_TAG_RING "RING    " /* the next bytes of a CPU's ring; a frame may span several */
#define DS_TAG_TOTALS "TOTALS  " /* a CPU's struct dsd_ring_header, after the stop */
#define DS_TAG_END "END     "

struct ds_section {
	char tag[8];
	uint32_t size; /* of the content that follows; a multiple of 8 */
	uint32_t part;
	uint32_t sequence; /* counts the part's sections from 0 */
	uint32_t cpu; /* 0 where it does not apply */
};

/* Writes one part. Set @part, and zero the rest. */
struct ds_dump_writer {
	uint32_t part, sequence;
	struct buf section;
};

void ds_dump_writer_done(struct ds_dump_writer *writer);
/* Adds what a reader needs of @session to @description, and sends that as the first section. */
void ds_dump_begin(struct ds_dump_writer *writer, struct json_object *description,
		   const struct ds_session *session, struct sink *sink);
/*
 * Sends RECORD_RAW records; long RING content takes several sections. Without memory a section
 * is left out, which a reader notices.
 */
void ds_dump_put(struct ds_dump_writer *writer, const char *tag, unsigned int cpu, const void *data,
		 size_t len, struct sink *sink);
