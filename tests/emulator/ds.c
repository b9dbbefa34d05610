// SPDX-License-Identifier: MIT
/* The Debug Store area and its two buffers, reached through the live page tables. */
#include "pmu.h"

#include <inttypes.h>
#include <string.h>

#define PAGE_SIZE 4096
#define POISON 0xdf

/* The four words of a buffer in the area. */
enum {
	BASE,
	INDEX,
	MAXIMUM,
	THRESHOLD,
	WORDS
};

static const char *const names[] = { [BUFFER_BTS] = "BTS", [BUFFER_PEBS] = "PEBS" };

uint64_t *ds_word(struct cpu *cpu, unsigned int offset)
{
	uint64_t area = cpu->pmu.ds_area;

	return area % 8 ? NULL : machine.map(cpu->id, area + offset);
}

static uint64_t *buffer_word(struct cpu *cpu, enum buffer buffer, unsigned int word)
{
	return ds_word(cpu, (buffer * WORDS + word) * 8);
}

static bool buffer_read(struct cpu *cpu, enum buffer buffer, uint64_t words[WORDS])
{
	for (unsigned int i = 0; i < WORDS; i++) {
		const uint64_t *word = buffer_word(cpu, buffer, i);

		if (!word)
			return false;
		words[i] = *word;
	}
	return true;
}

/* Copies @data, or fills with poison if that is NULL. */
static bool write_linear(struct cpu *cpu, uint64_t address, const void *data, size_t size)
{
	for (size_t done = 0, part; done < size; done += part) {
		void *to = machine.map(cpu->id, address + done);

		if (!to)
			return false;
		part = PAGE_SIZE - (address + done) % PAGE_SIZE;
		part = part < size - done ? part : size - done;
		if (data)
			memcpy(to, (const char *)data + done, part);
		else
			memset(to, POISON, part);
	}
	return true;
}

/* The CPU may keep the index to itself for a while, so software must stop it to move the index. */
static void check_index(struct cpu *cpu, enum buffer buffer, const uint64_t words[WORDS])
{
	if (cpu->pmu.buffers[buffer].recording && words[INDEX] != cpu->pmu.buffers[buffer].index)
		breach(cpu, "the %s index was moved while recording", names[buffer]);
}

void ds_set_recording(struct cpu *cpu, enum buffer buffer, bool recording)
{
	typeof(*cpu->pmu.buffers) *state = &cpu->pmu.buffers[buffer];
	uint64_t words[WORDS];

	if (recording != state->recording && buffer_read(cpu, buffer, words)) {
		check_index(cpu, buffer, words);
		state->index = words[INDEX];
		if (recording && settings.poison && state->base == words[BASE] &&
		    words[BASE] <= words[INDEX] && words[INDEX] < state->end &&
		    state->end <= words[MAXIMUM]) {
			write_linear(cpu, words[INDEX], NULL, state->end - words[INDEX]);
			state->end = words[INDEX];
		}
	}
	state->recording = recording;
}

static bool fits(const uint64_t words[WORDS], size_t size)
{
	if (settings.last_record > 0)
		return words[INDEX] <= words[MAXIMUM];
	return words[INDEX] + size + (settings.last_record < 0) <= words[MAXIMUM];
}

/* Also true where there is no buffer, so that ds_append() gets to report it. */
bool ds_has_room(struct cpu *cpu, enum buffer buffer, size_t size)
{
	uint64_t words[WORDS];

	return !buffer_read(cpu, buffer, words) || fits(words, size);
}

bool ds_is_past_threshold(struct cpu *cpu, enum buffer buffer)
{
	uint64_t words[WORDS];

	return buffer_read(cpu, buffer, words) && words[THRESHOLD] > words[BASE] &&
	       words[INDEX] >= words[THRESHOLD];
}

/* Where all records have one size, a threshold between two of them never interrupts. */
static bool threshold_works(struct cpu *cpu, enum buffer buffer, const uint64_t words[WORDS],
			    size_t size)
{
	uint64_t threshold = words[THRESHOLD] - words[BASE];

	if ((buffer == BUFFER_BTS || pebs_format() < 4) && threshold % size) {
		breach(cpu, "the %s threshold %" PRIu64 " is not a whole number of records",
		       names[buffer], threshold);
		return false;
	}
	if (buffer == BUFFER_PEBS && words[THRESHOLD] > words[MAXIMUM])
		breach(cpu, "the PEBS threshold lies beyond the buffer");
	return true;
}

enum append ds_append(struct cpu *cpu, enum buffer buffer, const struct record *record,
		      uint64_t *ret_offset)
{
	typeof(*cpu->pmu.buffers) *state = &cpu->pmu.buffers[buffer];
	uint64_t words[WORDS];
	bool interrupts;

	*ret_offset = 0;
	if (!buffer_read(cpu, buffer, words)) {
		breach(cpu, "%s is on, but the DS area is not writable memory", names[buffer]);
		return APPEND_DROPPED;
	}
	check_index(cpu, buffer, words);
	state->index = words[INDEX];
	interrupts = threshold_works(cpu, buffer, words, record->size);
	if (buffer == BUFFER_BTS && !(cpu->pmu.debugctl & DEBUGCTL_BTINT) &&
	    !fits(words, record->size))
		words[INDEX] = words[BASE];
	*ret_offset = words[INDEX] - words[BASE];
	if (!fits(words, record->size))
		return APPEND_DROPPED;
	if (words[INDEX] < words[BASE] ||
	    !write_linear(cpu, words[INDEX], record->words, record->size)) {
		breach(cpu, "the %s index is not in a writable buffer", names[buffer]);
		return APPEND_DROPPED;
	}

	state->base = words[BASE];
	state->index = state->end = words[INDEX] + record->size;
	if (settings.corrupt == CORRUPT_INDEX) {
		settings.corrupt = 0;
		state->index = words[MAXIMUM] + BIT(30);
	}
	*buffer_word(cpu, buffer, INDEX) = state->index;
	return interrupts && state->index >= words[THRESHOLD] ? APPEND_AT_THRESHOLD : APPEND_DONE;
}
