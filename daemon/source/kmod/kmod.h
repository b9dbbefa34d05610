/* SPDX-License-Identifier: MIT */
/* The kmod source: PEBS and BTS through /dev/dsd. One sampler is one open of the device. */
#pragma once

#include "decode/ds/dump.h"
#include "source/sampler.h"

extern const struct sampler_ops kmod_source;

/* Appends to daemon.info's `checks`: the module, and each thing that stands in its way. */
void kmod_checks(const struct machine *machine, struct json_object *checks);

/* Whether the module is loaded, and a system-wide session of @event can be planned for it. */
bool kmod_offers(const struct machine *machine, const char *event);

/* The rest is shared by the source's own files. */

struct kmod_device {
	int fd;
	struct dsd_driver_info driver;
	struct dsd_cpu_info
		*cpus; /* by number, driver.nr_cpus of them; after kmod_device_survey() */
};

#define KMOD_DEVICE_CLOSED ((struct kmod_device){ .fd = -1 })

/* -ENOENT if the module is not loaded. */
int kmod_device_open(struct kmod_device *device, struct error *err);
void kmod_device_done(struct kmod_device *device);
/* Asks every CPU. Those that are offline, or not @present, are not ds_cpu_is_known(). */
int kmod_device_survey(struct kmod_device *device, const struct cpuset *present, struct error *err);
/* Asks one again; keeps what was known if that fails. */
int kmod_device_probe(struct kmod_device *device, unsigned int cpu);
/* The first CPU that is online, or NULL. */
const struct dsd_cpu_info *kmod_device_first_cpu(const struct kmod_device *device);

/* A request in the terms of the driver and of the decoder. */
struct kmod_program {
	struct dsd_session_config config; /* without its CPUs */
	struct ds_session session;
	const struct plan_event *events[DSD_ABI_MAX_EVENTS], *bts;
	struct text_pool names;
};

/* Fills a zeroed @program, and sets the plan, the CPUs and the cost of @sampler. */
int kmod_plan(struct sampler *sampler, struct kmod_program *program,
	      const struct kmod_device *device, const struct sampler_request *request,
	      struct error *err);
/* Words a refusal of the driver, and yields its errno. */
int kmod_refuse(const struct kmod_program *program, const struct kmod_device *device,
		const struct dsd_refusal *refusal, struct error *err);
