/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The interface of /dev/dsd: PEBS and BTS records straight from Intel's Debug Store.
 *
 * One open file is one session with one configuration:
 *
 *	open		needs CAP_SYS_ADMIN or CAP_PERFMON, besides the node's mode
 *	INFO, PROBE	at any time
 *	CONFIGURE	once; allocates the buffers and one ring per CPU, and takes no counter
 *	FOLLOW		for each process of a filter, before or after START
 *	IGNORE		for each process whose branches are not wanted, likewise
 *	mmap		each CPU's ring
 *	START		takes the counters on every CPU, or on none
 *	poll, FLUSH	read frames
 *	STOP		final drain; gives the counters back. START may follow, to resume
 *	munmap, close	a mapping holds the file open: the last of them stops and frees everything
 *
 * Sessions on one CPU share its Debug Store. Whenever one joins or leaves, the driver stops the
 * hardware, drains it, programs it anew and raises that CPU's generation. A session sees only
 * the records and fields that it asked for. Its frames and each CPU's struct dsd_cpu_info are
 * enough to decode them, on any machine.
 *
 * All structures are little-endian, without implicit padding. Reserved members and unknown flags
 * must be zero on input, and are zero on output. Later versions only add ioctls, flags, reasons,
 * states and frame types, and give meaning to reserved members. Times are CLOCK_MONOTONIC in
 * nanoseconds; process ids are those of the initial pid namespace.
 */
#ifndef DSD_ABI_H
#define DSD_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define DSD_DEVICE_PATH "/dev/dsd"
#define DSD_ABI_VERSION 1

#define DSD_ABI_MAX_EVENTS 16 /* in one session */
#define DSD_ABI_MAX_SESSIONS 8 /* started on one CPU */
#define DSD_BUFFER_MIN 4096U /* bytes of a PEBS or BTS buffer; any size in between will do */
#define DSD_BUFFER_MAX (4U << 20)
#define DSD_BUFFER_DEFAULT (64U << 10)
#define DSD_RING_MIN (16U << 10) /* bytes of a ring's data; a power of two */
#define DSD_RING_MAX (256U << 20)
#define DSD_RING_DEFAULT (1U << 20)
#define DSD_PERIOD_MAX 0x7fffffffU

/* Why a CPU, a configuration or a start was refused, or a CPU halted. With each, its errno. */
enum dsd_refusal_code {
	DSD_REFUSAL_NONE = 0,

	/* EOPNOTSUPP: this machine, as it was booted. */
	DSD_REFUSAL_NO_DS = 1, /* not Intel, or no 64-bit Debug Store or architectural PEBS */
	DSD_REFUSAL_KPTI = 2, /* page-table isolation would unmap the buffers */
	DSD_REFUSAL_PERFMON_VERSION = 3, /* none, below 2, or above 6 */
	DSD_REFUSAL_PERFMON_6 = 4, /* only from a module of release 0.1.0 */
	DSD_REFUSAL_NO_PEBS = 5, /* the CPU says that PEBS is unavailable */
	DSD_REFUSAL_NO_BTS = 6, /* likewise, or it has no privilege filter for BTS */
	DSD_REFUSAL_PEBS_FORMAT = 7, /* unknown, or not the kind that this core should have */
	DSD_REFUSAL_CPU_MODEL = 8, /* the driver does not know this core's PEBS constraints */
	DSD_REFUSAL_ERRATUM = 9, /* PEBS is broken on this model or microcode */
	DSD_REFUSAL_PID_NAMESPACE = 10, /* the caller is not in the initial pid namespace */
	DSD_REFUSAL_EVENT = 11, /* not a PEBS event that this core has, with these fields */
	DSD_REFUSAL_PERIOD = 12, /* too short for the event; see struct dsd_event_config */
	DSD_REFUSAL_TOO_MANY_EVENTS = 13, /* the session would not fit even on an idle CPU */

	/* EBUSY: someone else has the hardware. */
	DSD_REFUSAL_COUNTERS_HELD = 14, /* by perf or the NMI watchdog, which look the same */
	DSD_REFUSAL_FOREIGN_USER = 15, /* firmware or another driver has programmed the PMU */
	DSD_REFUSAL_VMX = 16, /* a hypervisor other than KVM may enter a guest at any time */

	/* EBUSY: other sessions of this driver are in the way. Stopping them helps. */
	DSD_REFUSAL_NO_COUNTER = 17,
	DSD_REFUSAL_LATENCY_CONFLICT = 18, /* a CPU has one load-latency threshold */
	DSD_REFUSAL_BTS_CONFLICT = 19, /* a CPU has one privilege filter for BTS */
	DSD_REFUSAL_TOO_MANY_SESSIONS = 20,

	DSD_REFUSAL_OFFLINE = 21, /* only from PROBE */
	DSD_REFUSAL_INVALID = 22, /* EINVAL: an argument is out of range */
	DSD_REFUSAL_CORRUPT = 23, /* only as a halt: an impossible index or record */
};

/* Written by CONFIGURE and START, on success too. Other errors (ENOMEM, EFAULT) have no code. */
struct dsd_refusal {
	__u32 code; /* enum dsd_refusal_code */
	__s32 cpu; /* or -1 */
	__s32 event; /* index into dsd_session_config.events, or -1 */
	__u32 reserved;
};

#define DSD_INFO_MODEL (1U << 0) /* the hardware was a software model; only in release 0.1.0 */
#define DSD_INFO_TSC_UNSTABLE (1U << 1) /* the kernel distrusts the TSC: times are rough */

struct dsd_driver_info {
	__u32 version; /* DSD_ABI_VERSION of the driver */
	__u32 flags; /* DSD_INFO_* */
	__u32 nr_cpus; /* CPU numbers are below this */
	__u32 tsc_khz;
	char hardware[32]; /* "native"; ends in NUL */
	__u64 reserved[2];
};

/* The microarchitecture, which decides event codes, data sources and the latency word. */
enum dsd_abi_core {
	DSD_ABI_CORE_UNKNOWN = 0,
	DSD_ABI_CORE_CORE2 = 1,
	DSD_ABI_CORE_NEHALEM = 2, /* and Westmere */
	DSD_ABI_CORE_SANDY_BRIDGE = 3, /* and Ivy Bridge */
	DSD_ABI_CORE_HASWELL = 4, /* and Broadwell */
	DSD_ABI_CORE_SKYLAKE = 5,
	DSD_ABI_CORE_ICE_LAKE = 6,
	DSD_ABI_CORE_GOLDEN_COVE = 7,
	DSD_ABI_CORE_REDWOOD_COVE = 8,
	DSD_ABI_CORE_LION_COVE = 9, /* and Cougar Cove */
	DSD_ABI_CORE_GRACEMONT = 10,
	DSD_ABI_CORE_CRESTMONT = 11,
	DSD_ABI_CORE_SKYMONT = 12,
	DSD_ABI_CORE_DARKMONT = 13,
	DSD_ABI_CORE_PANTHER_COVE = 14, /* and Coyote Cove */
	DSD_ABI_CORE_ARCTIC_WOLF = 15,
};

/* CPUID.0x1A:EAX[31:24] on a hybrid part; 0 on any other. */
#define DSD_CORE_TYPE_ATOM 0x20
#define DSD_CORE_TYPE_CORE 0x40

/* Bits of dsd_cpu_info.capabilities that a decoder needs. */
#define DSD_CAP_TRAP (1ULL << 6) /* RIP is that of the next instruction */
#define DSD_CAP_BASELINE (1ULL << 14) /* formats 4 to 6 have more than the basic group */
#define DSD_CAP_TIMING (1ULL << 17) /* bits 47:32 of a record's header are a retire latency */

#define DSD_REFUSAL_BIT(code) (1ULL << (code))
#define DSD_COUNTER_FIXED 32 /* counter i is general-purpose; 32 + j is fixed counter j */

/*
 * One CPU, read at the time of the call. What a refusal kept the driver from reading is zero.
 * The codes name the first obstacle; @blockers has every one that was found.
 */
struct dsd_cpu_info {
	__u32 cpu; /* the only input; all else is ignored and overwritten */
	__u16 pebs_refusal; /* enum dsd_refusal_code; NONE if PEBS can start here */
	__u16 bts_refusal;
	__u64 blockers; /* DSD_REFUSAL_BIT()s */
	__u64 capabilities; /* IA32_PERF_CAPABILITIES */
	__u64 counters; /* a bit for each counter that exists, less fixed 0 if firmware uses it */
	__u16 family;
	__u8 model;
	__u8 stepping;
	__u8 core; /* enum dsd_abi_core */
	__u8 core_type; /* DSD_CORE_TYPE_* or 0 */
	__u8 perfmon_version;
	__u8 pebs_format;
	__u8 counter_width;
	__u8 fixed_width;
	__u16 sessions; /* running here now */
	__u32 reserved32;
	__u64 reserved[2];
};

#define DSD_EVENT_USER (1U << 0) /* count in ring 3; this, KERNEL or both are required */
#define DSD_EVENT_KERNEL (1U << 1)
#define DSD_EVENT_MEMORY (1U << 2) /* keep address, data source, latency and the TSX word */
#define DSD_EVENT_REGS (1U << 3) /* keep the general-purpose registers */
#define DSD_EVENT_EVEN (1U << 4) /* perf's precise_ip 3: only evenly distributing counters */

/*
 * A PEBS event. The driver picks the counter, and adds the auxiliary event that load latency
 * needs on Golden Cove: do not list it. From Sandy Bridge to Skylake it programs 0x00c4 and 0x00c5
 * as 0x04c4 and 0x04c5, the forms that make records.
 *
 * @period is at least 2; 32 on Nehalem and Haswell; 128 with EVEN and for 0x01c0 on Haswell and
 * Broadwell (there, a multiple of 64). With KERNEL, period * pebs_bytes is at least 2^21, so
 * that returning from one interrupt cannot fill the buffer for the next; and the period is at
 * least 32, or 512 for cycles, instructions and micro-operations.
 */
struct dsd_event_config {
	__u64 config; /* as perf's raw config: event, umask, and inv and cmask; 0x0100 is fixed 0 */
	__u32 period;
	__u16 flags; /* DSD_EVENT_* */
	__u16 ldlat; /* load-latency events: the threshold, raised to 3 if below. Others: ignored */
	__u8 core_type; /* run only on CPUs of this DSD_CORE_TYPE_*; 0 for all */
	__u8 reserved[7];
};

#define DSD_SESSION_BTS_USER (1U << 0) /* trace branches in ring 3 */
#define DSD_SESSION_BTS_KERNEL (1U << 1) /* needs bts_bytes >= DSD_BUFFER_DEFAULT */
#define DSD_SESSION_FILTER (1U << 2) /* only processes named by FOLLOW */
#define DSD_SESSION_INHERIT (1U << 3) /* with FILTER: and all that they fork after FOLLOW */

/*
 * At least one event or BTS flag is required. A size of 0 means the default, and the sizes
 * granted are written back: architectural PEBS rounds its buffer up to a power of two.
 * Where sessions share a CPU, the largest buffer serves them all.
 * A CPU that is offline gets a ring too, and starts when it comes online.
 */
struct dsd_session_config {
	__u32 version; /* DSD_ABI_VERSION */
	__u32 flags; /* DSD_SESSION_* */
	__u64 cpus; /* address of a bitmap: CPU n is bit n % 8 of byte n / 8 */
	__u32 cpus_bytes; /* 1 to 1024 */
	__u32 nr_events;
	__u32 pebs_bytes;
	__u32 bts_bytes;
	__u32 ring_bytes;
	__u32 wakeup_bytes; /* poll threshold, at most ring_bytes / 2; 0 means any frame */
	__u64 reserved[2];
	struct dsd_refusal refusal; /* output */
	struct dsd_event_config events[DSD_ABI_MAX_EVENTS]; /* those past nr_events are zero */
};

#define DSD_IOC_MAGIC 0xD5

#define DSD_IOC_INFO _IOR(DSD_IOC_MAGIC, 0, struct dsd_driver_info)
/* EINVAL for a CPU that cannot exist. A refusal is not an error. */
#define DSD_IOC_PROBE _IOWR(DSD_IOC_MAGIC, 1, struct dsd_cpu_info)
/* Refuses what could never run here. EALREADY after a first success. */
#define DSD_IOC_CONFIGURE _IOWR(DSD_IOC_MAGIC, 2, struct dsd_session_config)
/* Adds a process (all its threads) to the filter. ESRCH if there is none; EINVAL without FILTER. */
#define DSD_IOC_FOLLOW _IOW(DSD_IOC_MAGIC, 3, __s32)
/* Refuses what cannot run now. EALREADY if started. This and the next two: ENXIO unconfigured. */
#define DSD_IOC_START _IOR(DSD_IOC_MAGIC, 4, struct dsd_refusal)
/* On return, each record made before the call is in its ring or counted as lost. Argument: 0. */
#define DSD_IOC_FLUSH _IO(DSD_IOC_MAGIC, 5)
/* As FLUSH, and no record follows; the rings' totals are final. Harmless twice. Argument: 0. */
#define DSD_IOC_STOP _IO(DSD_IOC_MAGIC, 6)
/*
 * Leaves a process (all its threads, not its children) out of the session's BTS. This is for the
 * readers of the trace, whose work on each record would make more. Errors as for FOLLOW; EINVAL
 * without BTS. BTS is on only while a task runs that some session wants.
 */
#define DSD_IOC_IGNORE _IOW(DSD_IOC_MAGIC, 7, __s32)

/*
 * Rings. Map DSD_RING_DATA + ring_bytes at DSD_RING_OFFSET(cpu), shared, readable and writable.
 * Children do not inherit the mapping. poll() gives POLLIN while any ring holds wakeup_bytes,
 * and POLLERR while any is in DSD_RING_HALTED.
 *
 * To read: load @head with acquire; walk the frames from @tail, each at
 * DSD_RING_DATA + position % ring_bytes; store @tail with release. A frame never wraps.
 * The driver reads nothing but @tail, and takes an impossible one for a full ring.
 */
#define DSD_RING_OFFSET(cpu) ((__u64)(cpu) << 32)
#define DSD_RING_DATA 4096

enum dsd_ring_state {
	DSD_RING_STOPPED = 0,
	DSD_RING_RUNNING = 1,
	DSD_RING_OFFLINE = 2, /* resumes by itself */
	DSD_RING_SUSPENDED = 3, /* system sleep, which resumes by itself, or reboot */
	DSD_RING_HALTED = 4, /* for the reason given; stays until STOP */
};

/*
 * Totals since CONFIGURE. Every record that the hardware wrote for this session's events is in
 * exactly one of @written, @lost_ring, @lost_hardware and @foreign.
 */
struct dsd_ring_header {
	__u64 head; /* bytes ever written */
	__u64 written; /* records put in the ring */
	__u64 lost_ring; /* records that did not fit in the ring */
	__u64 lost_hardware; /* records that cannot be told from another counter's (formats 1, 2) */
	__u64 possible; /* full or corrupt hardware buffers, and stalled counters: loss unknown */
	__u64 foreign; /* records of processes outside the filter, or ignored; not a loss */
	__u64 paused_ns; /* time with the hardware stopped for drains and reprograms */
	__u64 interrupts; /* drains that a PMI asked for */
	__u32 state; /* enum dsd_ring_state */
	__u32 reason; /* enum dsd_refusal_code, when HALTED */
	__u32 cpu;
	__u32 ring_bytes;
	__u64 reserved[4];
	__u64 throttled_ns; /* see struct dsd_frame_unsampled */
	__u64 guest_ns;
	__u64 tail; /* bytes ever consumed; written by user space */
};

enum dsd_frame_type {
	DSD_FRAME_PAD = 0, /* fills the end of the ring; the content means nothing */
	DSD_FRAME_PROGRAM = 1,
	DSD_FRAME_CLOCK = 2,
	DSD_FRAME_PEBS = 3, /* struct dsd_frame_records */
	DSD_FRAME_BTS = 4, /* struct dsd_frame_records */
	DSD_FRAME_LOST = 5,
	DSD_FRAME_STATE = 6,
	DSD_FRAME_UNSAMPLED = 7,
};

/* Opens every frame. Readers step by @size and skip types that they do not know. */
struct dsd_frame {
	__u32 type; /* enum dsd_frame_type */
	__u32 size; /* bytes, this header included; a multiple of 8 */
};

struct dsd_frame_event {
	__u32 index; /* into dsd_session_config.events */
	__u32 counter;
	struct dsd_event_config config; /* with ldlat as programmed, 0 for other events */
};

/*
 * The CPU runs, under a new generation. Comes before that generation's first record and after
 * the last of the one before. While the ring is full, only the latest is kept, with the sum of
 * the gaps. An event keeps its counter until the session stops or the CPU goes away.
 */
struct dsd_frame_program {
	struct dsd_frame frame;
	__u32 generation; /* of this CPU, shared by its sessions; only ever rises */
	__u32 flags; /* dsd_session_config.flags */
	__u64 time;
	__u64 gap_ns; /* for how long this session could record nothing here; 0 at first */
	__u32 nr_events; /* those that run on this CPU */
	__u32 reserved;
	struct dsd_frame_event events[];
};

/*
 * Comes before the records of each drain, which were all made between the two instants. Convert
 * a TSC by linear interpolation, clamped to the interval. Intervals never overlap.
 */
struct dsd_frame_clock {
	struct dsd_frame frame;
	__u64 begin_tsc;
	__u64 begin_time;
	__u64 end_tsc;
	__u64 end_time;
};

#define DSD_PID_UNKNOWN (-1)

/*
 * @count records of one task and one event follow, oldest first. In a drain, PEBS frames come
 * before BTS frames. A record that serves two events of a session is written once for each.
 *
 * BTS: 24 bytes each, as the hardware wrote them. Kernel addresses appear in any mode.
 * PEBS formats 0 to 3: the hardware's layout. Without REGS the 16 registers are zero (flags and
 * RIP stay); without MEMORY, so are address, data source, latency and the TSX word.
 * PEBS formats 4 to 6: the groups that the event asked for, with the group bits and size in the
 * record's header to match. Size each record from its header.
 * PEBS format 15: likewise, in one fragment, with the reserved words zero.
 * In formats 1 and up, the field of applicable counters holds the event's own bit alone.
 * Memory fields that the event does not define hold whatever the hardware left there.
 */
struct dsd_frame_records {
	struct dsd_frame frame;
	__u32 generation;
	__u32 count;
	__s32 pid; /* 0 for idle; DSD_PID_UNKNOWN if they may belong to either side of a switch */
	__s32 tid; /* likewise */
	__u32 event; /* PEBS: dsd_frame_event.index. BTS: 0 */
	__u32 reserved;
	__u64 begin_tsc; /* for records without a TSC: the task's turn on the CPU, cut to the drain
			  */
	__u64 end_tsc;
};

/* Loss since the last such frame; see struct dsd_ring_header. After STOP they sum to its totals. */
struct dsd_frame_lost {
	struct dsd_frame frame;
	__u32 generation;
	__u32 reserved;
	__u64 time;
	__u64 lost_ring;
	__u64 lost_hardware;
	__u64 possible;
};

/*
 * Time since the last such frame in which a running CPU did not sample. While it runs, it sums
 * that time for at least 100 ms. After STOP the frames sum to the header's totals.
 */
struct dsd_frame_unsampled {
	struct dsd_frame frame;
	__u64 time;
	__u64 throttled_ns; /* the records of its sessions had taken half of its time */
	__u64 guest_ns; /* its task ran a virtual CPU, whose memory the records would overwrite */
};

/*
 * The CPU no longer runs for this session; a PROGRAM frame says when it does again. Room is kept
 * for the LOST and STATE frames of a STOP. Until then, a full ring keeps only the latest state.
 */
struct dsd_frame_state {
	struct dsd_frame frame;
	__u32 state; /* enum dsd_ring_state, never RUNNING */
	__u32 reason; /* enum dsd_refusal_code, when HALTED */
	__u64 time;
};

#endif
