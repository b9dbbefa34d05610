// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Frames in a ring that user space has mapped, and may scribble on.
 *
 * - Every position comes from the private head, masked. The reader's tail decides only whether
 *   there is room, so a wrong one can harm nothing but the reader's own data.
 * - No record is written while a PROGRAM, STATE or LOST frame waits, so none is ever read under
 *   the wrong generation.
 * - A running ring leaves room for the frames of two changes of state: a halt, then the stop.
 */
#include "ring.h"

#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/time64.h>
#include <linux/vmalloc.h>

/* Holds a LOST, an UNSAMPLED, a STATE and the largest PROGRAM frame, and padding before one. */
#define RING_CHANGE_BYTES 1280
#define RING_RESERVE (2 * RING_CHANGE_BYTES)

/* A CPU can stop and go on at every context switch, so that time is summed for a while. */
#define RING_UNSAMPLED_NS (100 * NSEC_PER_MSEC)

static_assert(DSD_RING_DATA == PAGE_SIZE);

int dsd_ring_init(struct dsd_ring *ring, unsigned int cpu, u32 bytes)
{
	ring->program = kzalloc_node(struct_size(ring->program, events, DSD_ABI_MAX_EVENTS),
				     GFP_KERNEL, cpu_to_node(cpu));
	ring->shared = vzalloc_node(DSD_RING_DATA + bytes, cpu_to_node(cpu));
	if (!ring->program || !ring->shared)
		return -ENOMEM;

	ring->own.cpu = cpu;
	ring->own.ring_bytes = bytes;
	*ring->shared = ring->own;
	return 0;
}

void dsd_ring_free(struct dsd_ring *ring)
{
	vfree(ring->shared);
	kfree(ring->program);
}

int dsd_ring_mmap(struct dsd_ring *ring, struct vm_area_struct *vma)
{
	unsigned long bytes = DSD_RING_DATA + ring->own.ring_bytes, at;
	int err = 0;

	if (vma->vm_end - vma->vm_start != bytes)
		return -EINVAL;
	for (at = 0; at < bytes && !err; at += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + at,
				     vmalloc_to_page((void *)ring->shared + at));
	return err;
}

u64 dsd_ring_unread(const struct dsd_ring *ring)
{
	return READ_ONCE(ring->own.head) - READ_ONCE(ring->shared->tail);
}

static u32 ring_offset(const struct dsd_ring *ring)
{
	return ring->head & (ring->own.ring_bytes - 1);
}

static bool ring_has_room(const struct dsd_ring *ring, u32 bytes)
{
	/* Pairs with the reader's release: it has finished with all that lies before the tail. */
	u64 used = ring->head - smp_load_acquire(&ring->shared->tail);

	return used <= ring->own.ring_bytes && bytes <= ring->own.ring_bytes - used;
}

static void *ring_advance(struct dsd_ring *ring, u32 bytes)
{
	void *at = (void *)ring->shared + DSD_RING_DATA + ring_offset(ring);

	ring->head += bytes;
	return at;
}

/* Contiguous room for a new frame, provided that @reserve bytes stay free. */
static void *ring_claim(struct dsd_ring *ring, u32 bytes, u32 reserve)
{
	u32 to_end = ring->own.ring_bytes - ring_offset(ring);
	struct dsd_frame pad = { DSD_FRAME_PAD, bytes > to_end ? to_end : 0 };

	if (!ring_has_room(ring, pad.size + bytes + reserve))
		return NULL;
	if (pad.size)
		*(struct dsd_frame *)ring_advance(ring, pad.size) = pad;
	return ring_advance(ring, bytes);
}

/* Writes the frame that opens with a struct dsd_frame at @waiting. False if it still waits. */
static bool ring_put(struct dsd_ring *ring, void *waiting, u32 reserve)
{
	struct dsd_frame *frame = waiting;
	void *at;

	if (!frame->size)
		return true;
	at = ring_claim(ring, frame->size, reserve);
	if (!at)
		return false;
	memcpy(at, waiting, frame->size);
	frame->size = 0;
	return true;
}

static bool ring_catch_up(struct dsd_ring *ring, u32 reserve)
{
	if (ring->open_at)
		memcpy(ring->open_at, &ring->open, sizeof(ring->open));
	ring->open_at = NULL;

	if (!ring_put(ring, &ring->lost, reserve))
		return false;
	if (ring->own.state != DSD_RING_RUNNING || ring->clock.end_time >= ring->unsampled_due)
		ring_put(ring, &ring->unsampled, reserve);
	/* The frame that tells the present state goes last. */
	if (ring->own.state == DSD_RING_RUNNING)
		return ring_put(ring, &ring->state, reserve) &&
		       ring_put(ring, ring->program, reserve);
	return ring_put(ring, ring->program, reserve) && ring_put(ring, &ring->state, reserve);
}

static struct dsd_frame_lost *ring_loss(struct dsd_ring *ring)
{
	if (!ring->lost.frame.size)
		ring->lost = (struct dsd_frame_lost){
			.frame = { DSD_FRAME_LOST, sizeof(ring->lost) },
		};
	ring->lost.generation = ring->program->generation;
	ring->lost.time = ring->clock.end_time;
	return &ring->lost;
}

void dsd_ring_lose_record(struct dsd_ring *ring)
{
	ring->own.lost_hardware++;
	ring_loss(ring)->lost_hardware++;
}

void dsd_ring_lose_unknown(struct dsd_ring *ring)
{
	ring->own.possible++;
	ring_loss(ring)->possible++;
}

void dsd_ring_unsampled(struct dsd_ring *ring, bool guest)
{
	struct dsd_frame_unsampled *frame = &ring->unsampled;
	u64 ns = ring->clock.end_time - ring->clock.begin_time;

	if (!frame->frame.size) {
		*frame = (struct dsd_frame_unsampled){ { DSD_FRAME_UNSAMPLED, sizeof(*frame) } };
		ring->unsampled_due = ring->clock.begin_time + RING_UNSAMPLED_NS;
	}
	frame->time = ring->clock.end_time;
	*(guest ? &frame->guest_ns : &frame->throttled_ns) += ns;
	*(guest ? &ring->own.guest_ns : &ring->own.throttled_ns) += ns;
}

void dsd_ring_begin(struct dsd_ring *ring, struct dsd_stamp begin, struct dsd_stamp end)
{
	ring->clock = (struct dsd_frame_clock){
		.frame = { DSD_FRAME_CLOCK, sizeof(ring->clock) },
		.begin_tsc = begin.tsc,
		.begin_time = begin.time,
		.end_tsc = end.tsc,
		.end_time = end.time,
	};
}

static bool ring_can_extend(const struct dsd_ring *ring, const struct dsd_frame_records *key,
			    u32 bytes)
{
	const struct dsd_frame_records *open = &ring->open;
	u32 offset = ring_offset(ring);

	return ring->open_at && open->frame.type == key->frame.type && open->event == key->event &&
	       open->tid == key->tid && open->begin_tsc == key->begin_tsc && offset &&
	       offset + bytes <= ring->own.ring_bytes && ring_has_room(ring, bytes + RING_RESERVE);
}

static bool ring_open(struct dsd_ring *ring, const struct dsd_frame_records *key, u32 bytes)
{
	if (!ring_catch_up(ring, RING_RESERVE) || !ring_put(ring, &ring->clock, RING_RESERVE))
		return false;
	ring->open_at = ring_claim(ring, sizeof(*key) + bytes, RING_RESERVE);
	ring->open = *key;
	ring->open.frame.size = sizeof(*key);
	ring->open.count = 0;
	return ring->open_at;
}

void *dsd_ring_record(struct dsd_ring *ring, const struct dsd_frame_records *key, u32 bytes)
{
	void *at;

	if (ring_can_extend(ring, key, bytes)) {
		at = ring_advance(ring, bytes);
	} else if (ring_open(ring, key, bytes)) {
		at = ring->open_at + sizeof(*key);
	} else {
		ring->own.lost_ring++;
		ring_loss(ring)->lost_ring++;
		return NULL;
	}
	ring->open.frame.size += bytes;
	ring->open.count++;
	ring->own.written++;
	return at;
}

struct dsd_frame_program *dsd_ring_program(struct dsd_ring *ring, u32 generation, u32 nr_events,
					   u64 time, u64 gap_ns)
{
	struct dsd_frame_program *program = ring->program;

	program->gap_ns = gap_ns + (program->frame.size ? program->gap_ns : 0);
	program->frame.type = DSD_FRAME_PROGRAM;
	program->frame.size = struct_size(program, events, nr_events);
	program->generation = generation;
	program->time = time;
	program->nr_events = nr_events;
	ring->own.reason = DSD_REFUSAL_NONE;
	WRITE_ONCE(ring->own.state, DSD_RING_RUNNING);
	return program;
}

void dsd_ring_set_state(struct dsd_ring *ring, enum dsd_ring_state state, u32 reason, u64 time)
{
	ring->state = (struct dsd_frame_state){
		.frame = { DSD_FRAME_STATE, sizeof(ring->state) },
		.state = state,
		.reason = reason,
		.time = time,
	};
	ring->own.reason = reason;
	WRITE_ONCE(ring->own.state, state);
}

bool dsd_ring_commit(struct dsd_ring *ring)
{
	struct dsd_ring_header *shared = ring->shared, *own = &ring->own;
	bool news;

	if (own->state == DSD_RING_STOPPED)
		ring_catch_up(ring, 0);
	else if (own->state == DSD_RING_HALTED)
		ring_catch_up(ring, RING_CHANGE_BYTES);
	else
		ring_catch_up(ring, RING_RESERVE);

	WRITE_ONCE(shared->written, own->written);
	WRITE_ONCE(shared->lost_ring, own->lost_ring);
	WRITE_ONCE(shared->lost_hardware, own->lost_hardware);
	WRITE_ONCE(shared->possible, own->possible);
	WRITE_ONCE(shared->foreign, own->foreign);
	WRITE_ONCE(shared->paused_ns, own->paused_ns);
	WRITE_ONCE(shared->interrupts, own->interrupts);
	WRITE_ONCE(shared->throttled_ns, own->throttled_ns);
	WRITE_ONCE(shared->guest_ns, own->guest_ns);
	WRITE_ONCE(shared->reason, own->reason);
	WRITE_ONCE(shared->state, own->state);

	news = own->head != ring->head;
	WRITE_ONCE(own->head, ring->head);
	/* Pairs with the reader's acquire: all that lies before the head is complete. */
	smp_store_release(&shared->head, ring->head);
	return news;
}
