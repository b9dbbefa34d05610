// SPDX-License-Identifier: MIT
/* Opening /dev/dsd, and what it says of the machine. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/check.h"
#include "decode/ds/refusal.h"
#include "source/kmod/kmod.h"

/* Why the device does not open, and what helps. */
struct obstacle {
	enum reason reason;
	const char *why, *remedy;
};

static struct obstacle device_obstacle(int code)
{
	switch (code) {
	case -ENOENT:
		return (struct obstacle){ REASON_UNSUPPORTED, "dsd.ko is not loaded",
					  "to use it, run `systemctl start dsd-kmod`" };
	case -EACCES:
		return (struct obstacle){ REASON_DENIED,
					  "the daemon's user may not open " DSD_DEVICE_PATH,
					  "install dsd's udev rule, or run dsd as root" };
	case -EPERM:
		return (struct obstacle){
			REASON_DENIED, "the daemon is not allowed to open " DSD_DEVICE_PATH,
			"restart dsd if the module was loaded after it; it also needs CAP_PERFMON"
		};
	case -EPROTO:
		return (struct obstacle){ REASON_UNSUPPORTED,
					  DSD_DEVICE_PATH " does not speak this dsd's interface",
					  "install dsd and its module from the same release" };
	default:
		return (struct obstacle){ REASON_FAILED, strerror(-code),
					  "see what the kernel's log says of dsd" };
	}
}

static int device_open(struct kmod_device *device)
{
	struct dsd_driver_info *driver = &device->driver;

	device->fd = open(DSD_DEVICE_PATH, O_RDWR | O_CLOEXEC);
	if (device->fd < 0)
		return errno == ENODEV || errno == ENXIO ? -ENOENT : -errno;
	/* Later versions only add to the interface. */
	if (ioctl(device->fd, DSD_IOC_INFO, driver) < 0 || driver->version < DSD_ABI_VERSION)
		return -EPROTO;
	driver->nr_cpus = MIN(driver->nr_cpus, CPUSET_MAX);
	return 0;
}

int kmod_device_open(struct kmod_device *device, struct error *err)
{
	struct obstacle obstacle;
	int r = device_open(device);

	if (r >= 0)
		return 0;
	obstacle = device_obstacle(r);
	return error_set(err, r, obstacle.reason, "cannot use the module: %s; %s", obstacle.why,
			 obstacle.remedy);
}

void kmod_device_done(struct kmod_device *device)
{
	closep(&device->fd);
	free(STEAL(device->cpus));
}

int kmod_device_probe(struct kmod_device *device, unsigned int cpu)
{
	struct dsd_cpu_info info = { .cpu = cpu };

	if (ioctl(device->fd, DSD_IOC_PROBE, &info) < 0)
		return -errno;
	device->cpus[cpu] = info;
	return 0;
}

int kmod_device_survey(struct kmod_device *device, const struct cpuset *present, struct error *err)
{
	device->cpus = calloc(device->driver.nr_cpus ?: 1, sizeof(*device->cpus));
	if (!device->cpus)
		return error_oom(err);

	for (unsigned int cpu = 0; cpu < device->driver.nr_cpus; cpu++) {
		int r = 0;

		device->cpus[cpu].cpu = cpu;
		device->cpus[cpu].blockers = DSD_REFUSAL_BIT(DSD_REFUSAL_OFFLINE);
		if (cpuset_has(present, cpu))
			r = kmod_device_probe(device, cpu);
		if (r < 0)
			return error_set(err, r, REASON_FAILED,
					 "the module cannot probe CPU %u: %s", cpu, strerror(-r));
	}
	return 0;
}

const struct dsd_cpu_info *kmod_device_first_cpu(const struct kmod_device *device)
{
	for (unsigned int cpu = 0; cpu < device->driver.nr_cpus; cpu++)
		if (ds_cpu_is_known(&device->cpus[cpu]))
			return &device->cpus[cpu];
	return NULL;
}

static void check_blocker(const struct kmod_device *device, unsigned int code,
			  struct json_object *checks)
{
	const struct ds_refusal_text *text = ds_refusal_text(code);
	CLEANUP(buf_done) struct buf detail = {};
	const struct dsd_cpu_info *first = NULL;
	struct cpuset cpus = {};
	char id[64], why[256];

	for (unsigned int cpu = 0; cpu < device->driver.nr_cpus; cpu++) {
		if (device->cpus[cpu].blockers & DSD_REFUSAL_BIT(code)) {
			cpuset_add(&cpus, cpu);
			first = first ?: &device->cpus[cpu];
		}
	}
	if (!first)
		return;

	snprintf(id, sizeof(id), "kmod-%s", text->id);
	ds_refusal_why(code, first, why, sizeof(why));
	buf_printf(&detail, "%s (CPU ", why);
	cpuset_format(&cpus, &detail);
	buf_puts(&detail, ")");
	check_add(checks, id, "Use the Debug Store", false, text->remedy, "%s",
		  buf_string(&detail));
}

/* Names each kind of core once. */
static void describe_cores(const struct kmod_device *device, struct buf *out)
{
	uint64_t seen = 0;

	for (unsigned int cpu = 0; cpu < device->driver.nr_cpus; cpu++) {
		const struct dsd_cpu_info *info = &device->cpus[cpu];

		if (!info->perfmon_version || (seen & BIT(info->core % 64)))
			continue;
		seen |= BIT(info->core % 64);
		buf_printf(out, "; %s core with perfmon %u and PEBS format %u",
			   ds_core_name(info->core), info->perfmon_version, info->pebs_format);
	}
}

static bool device_can_start(const struct kmod_device *device)
{
	for (unsigned int cpu = 0; cpu < device->driver.nr_cpus; cpu++) {
		const struct dsd_cpu_info *info = &device->cpus[cpu];

		if (ds_cpu_is_known(info) && (!info->pebs_refusal || !info->bts_refusal))
			return true;
	}
	return false;
}

void kmod_checks(const struct machine *machine, struct json_object *checks)
{
	static const char title[] = "Use the kmod source";
	static const char caveat[] =
		"the module has run on an emulated PMU only, never on a real CPU";
	CLEANUP(kmod_device_done) struct kmod_device device = KMOD_DEVICE_CLOSED;
	CLEANUP(buf_done) struct buf detail = {};
	struct error err;
	int r = device_open(&device);

	if (r < 0) {
		struct obstacle obstacle = device_obstacle(r);

		check_add(checks, "source-kmod", title, false, obstacle.remedy,
			  "%s, so sessions use perf; %s", obstacle.why, caveat);
		return;
	}
	if (kmod_device_survey(&device, &machine->present, &err) < 0) {
		check_add(checks, "source-kmod", title, false, NULL, "%s", err.message);
		return;
	}

	buf_puts(&detail, "dsd.ko is loaded");
	describe_cores(&device, &detail);
	buf_printf(&detail, "; %s (`dsctl selftest` tries it here)", caveat);
	check_add(checks, "source-kmod", title, device_can_start(&device), NULL, "%s",
		  buf_string(&detail));
	for (unsigned int code = 1; code < 64; code++)
		if (code != DSD_REFUSAL_OFFLINE)
			check_blocker(&device, code, checks);
}
