// SPDX-License-Identifier: MIT
#include "decode/ds/refusal.h"

#define USE_PERF "use --source perf"

static const struct ds_refusal_text texts[] = {
	[DSD_REFUSAL_NONE] = { "unknown", REASON_FAILED,
			       "the module gave a reason that this dsd does not know",
			       "install dsd and its module from the same release" },
	[DSD_REFUSAL_NO_DS] = { "no-ds", REASON_UNSUPPORTED, "the CPU has no Intel Debug Store",
				USE_PERF "; most virtual machines hide the Debug Store" },
	[DSD_REFUSAL_KPTI] = { "kpti", REASON_UNSUPPORTED,
			       "page-table isolation (KPTI) is on, and would unmap the buffers",
			       USE_PERF ", or boot with pti=off, which gives up the protection "
					"against Meltdown" },
	[DSD_REFUSAL_PERFMON_VERSION] = { "perfmon-version", REASON_UNSUPPORTED,
					  "the module does not know this perfmon version",
					  USE_PERF },
	[DSD_REFUSAL_PERFMON_6] = { "perfmon-6", REASON_UNSUPPORTED,
				    "the loaded module is too old for perfmon version 6",
				    "run `systemctl restart dsd-kmod`" },
	[DSD_REFUSAL_NO_PEBS] = { "no-pebs", REASON_UNSUPPORTED,
				  "the CPU says that PEBS is unavailable",
				  "check the firmware's or the hypervisor's settings" },
	[DSD_REFUSAL_NO_BTS] = { "no-bts", REASON_UNSUPPORTED,
				 "the CPU says that BTS is unavailable",
				 "sample the last branches with -b instead" },
	[DSD_REFUSAL_PEBS_FORMAT] = { "pebs-format", REASON_UNSUPPORTED,
				      "the module does not know this PEBS format on this core",
				      USE_PERF },
	[DSD_REFUSAL_CPU_MODEL] = { "cpu-model", REASON_UNSUPPORTED,
				    "the module does not know which counters can do PEBS on this "
				    "CPU model",
				    USE_PERF },
	[DSD_REFUSAL_ERRATUM] = { "erratum", REASON_UNSUPPORTED,
				  "PEBS is broken on this CPU model or microcode",
				  "update the microcode (package intel-microcode)" },
	[DSD_REFUSAL_PID_NAMESPACE] = { "pid-namespace", REASON_UNSUPPORTED,
					"dsd runs in a pid namespace, and the module names tasks "
					"by the host's ids",
					"run dsd in the host's pid namespace, or " USE_PERF },
	[DSD_REFUSAL_EVENT] = { "event", REASON_UNSUPPORTED,
				"the module knows no counter that can sample it with PEBS on this "
				"core",
				USE_PERF },
	[DSD_REFUSAL_PERIOD] = { "period", REASON_UNSUPPORTED,
				 "the period is too short for the event, or for sampling the "
				 "kernel with this buffer",
				 "raise the period (-c) or the --buffer, or add :u" },
	[DSD_REFUSAL_TOO_MANY_EVENTS] = { "too-many-events", REASON_UNSUPPORTED,
					  "the events do not fit the counters together, or ask for "
					  "two load-latency thresholds",
					  "ask for fewer, or " USE_PERF ", which multiplexes" },
	[DSD_REFUSAL_COUNTERS_HELD] = { "counters-held", REASON_BUSY,
					"perf or the NMI watchdog holds the counters",
					"set kernel.nmi_watchdog=0, as dsd-kmod.service does, and "
					"stop every session and profiler that uses hardware events "
					"through perf" },
	[DSD_REFUSAL_FOREIGN_USER] = { "foreign-user", REASON_BUSY,
				       "firmware or another driver has programmed the PMU",
				       "unload the other profiler's driver, or turn off processor "
				       "monitoring in the firmware" },
	[DSD_REFUSAL_VMX] = { "vmx", REASON_BUSY,
			      "a hypervisor other than KVM has VMX on, and PEBS could overwrite a "
			      "guest's memory",
			      USE_PERF ", or stop that hypervisor" },
	[DSD_REFUSAL_NO_COUNTER] = { "no-counter", REASON_BUSY,
				     "other sessions have every counter that it can use",
				     "stop one of them (`dsctl status` lists them)" },
	[DSD_REFUSAL_LATENCY_CONFLICT] = { "latency-conflict", REASON_BUSY,
					   "another session uses another load-latency threshold, "
					   "and a CPU has only one",
					   "ask for the same ldlat, or stop that session" },
	[DSD_REFUSAL_BTS_CONFLICT] = { "bts-conflict", REASON_BUSY,
				       "another session traces branches at other privilege levels, "
				       "and a CPU has only one filter",
				       "ask for the same :u or :k, or stop that session" },
	[DSD_REFUSAL_TOO_MANY_SESSIONS] = { "too-many-sessions", REASON_BUSY,
					    "the CPU already runs as many sessions as the module "
					    "allows",
					    "stop one of them (`dsctl status` lists them)" },
	[DSD_REFUSAL_OFFLINE] = { "offline", REASON_UNSUPPORTED, "the CPU is offline",
				  "bring it online, or choose others with -C" },
	[DSD_REFUSAL_INVALID] = { "invalid", REASON_FAILED,
				  "the module took the request for invalid",
				  "install dsd and its module from the same release" },
	[DSD_REFUSAL_CORRUPT] = { "corrupt", REASON_FAILED,
				  "the Debug Store held an impossible index or record",
				  "please report it, with the kernel's log" },
};

const struct ds_refusal_text *ds_refusal_text(unsigned int code)
{
	return &texts[code < ARRAY_SIZE(texts) ? code : DSD_REFUSAL_NONE];
}

void ds_refusal_why(unsigned int code, const struct dsd_cpu_info *cpu, char *to, size_t size)
{
	const char *why = ds_refusal_text(code)->why;

	if (cpu && code == DSD_REFUSAL_PERFMON_VERSION)
		snprintf(to, size, "%s (%u)", why, cpu->perfmon_version);
	else if (cpu && code == DSD_REFUSAL_PEBS_FORMAT)
		snprintf(to, size, "%s (format %u)", why, cpu->pebs_format);
	else if (cpu && (code == DSD_REFUSAL_CPU_MODEL || code == DSD_REFUSAL_ERRATUM))
		snprintf(to, size, "%s (family %u, model 0x%x, stepping %u)", why, cpu->family,
			 cpu->model, cpu->stepping);
	else
		snprintf(to, size, "%s", why);
}

void ds_refusal_explain(unsigned int code, const struct dsd_cpu_info *cpu, struct error *err)
{
	const struct ds_refusal_text *text = ds_refusal_text(code);
	char why[256];

	ds_refusal_why(code, cpu, why, sizeof(why));
	error_format(err, text->reason, "%s; %s", why, text->remedy);
}
