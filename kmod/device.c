// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * /dev/dsd: checks what user space passes in, and hands it to the session. User memory is never
 * touched under dsd_lock, so a stalled page fault holds up neither hotplug nor other sessions.
 */
#include "dsd.h"

#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pid_namespace.h>
#include <linux/poll.h>
#include <linux/security.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <asm/tsc.h>

#define CPUS_BYTES_MAX 1024
#define SESSION_FLAGS (DSD_SESSION_BTS | DSD_SESSION_FILTER | DSD_SESSION_INHERIT)
#define EVENT_LEVELS (DSD_EVENT_USER | DSD_EVENT_KERNEL)
#define EVENT_FLAGS (EVENT_LEVELS | DSD_EVENT_MEMORY | DSD_EVENT_REGS | DSD_EVENT_EVEN)

static const struct dsd_refusal device_no_refusal = { DSD_REFUSAL_NONE, -1, -1 };

/* Pairs with the release in dsd_session_configure(). NULL until then. */
static struct dsd_link **device_links(struct dsd_session *session)
{
	return smp_load_acquire(&session->links);
}

static long device_info(void __user *arg)
{
	struct dsd_driver_info info = {
		.version = DSD_ABI_VERSION,
		.flags = check_tsc_unstable() ? DSD_INFO_TSC_UNSTABLE : 0,
		.nr_cpus = nr_cpu_ids,
		.tsc_khz = tsc_khz,
		.hardware = "native",
	};

	return copy_to_user(arg, &info, sizeof(info)) ? -EFAULT : 0;
}

static long device_probe(struct dsd_cpu_info __user *arg)
{
	struct dsd_cpu_info info = {};

	if (get_user(info.cpu, &arg->cpu))
		return -EFAULT;
	if (info.cpu >= nr_cpu_ids || !cpu_possible(info.cpu))
		return -EINVAL;
	mutex_lock(&dsd_lock);
	dsd_sessions_probe(&info);
	mutex_unlock(&dsd_lock);
	return copy_to_user(arg, &info, sizeof(info)) ? -EFAULT : 0;
}

static bool config_event_is_valid(const struct dsd_event_config *event)
{
	return event->period && event->period <= DSD_PERIOD_MAX && event->flags & EVENT_LEVELS &&
	       !(event->flags & ~EVENT_FLAGS) &&
	       (!event->core_type || event->core_type == DSD_CORE_TYPE_ATOM ||
		event->core_type == DSD_CORE_TYPE_CORE) &&
	       !memchr_inv(event->reserved, 0, sizeof(event->reserved));
}

static bool config_size_is_valid(u32 *bytes, u32 usual, u32 least, u32 most)
{
	*bytes = *bytes ?: usual;
	return *bytes >= least && *bytes <= most;
}

/* Also fills in the default sizes. */
static bool config_is_valid(struct dsd_session_config *config)
{
	u32 bts_least =
		config->flags & DSD_SESSION_BTS_KERNEL ? DSD_BUFFER_DEFAULT : DSD_BUFFER_MIN;
	const struct dsd_event_config *event;
	unsigned int i;

	if (config->version != DSD_ABI_VERSION || config->flags & ~SESSION_FLAGS ||
	    config->nr_events > DSD_ABI_MAX_EVENTS ||
	    memchr_inv(config->reserved, 0, sizeof(config->reserved)))
		return false;
	if (config->flags & DSD_SESSION_INHERIT && !(config->flags & DSD_SESSION_FILTER))
		return false;
	if (!config->nr_events && !(config->flags & DSD_SESSION_BTS))
		return false;

	for (i = 0; i < DSD_ABI_MAX_EVENTS; i++) {
		event = &config->events[i];
		if (i < config->nr_events ? !config_event_is_valid(event)
					  : !!memchr_inv(event, 0, sizeof(*event))) {
			config->refusal.event = i;
			return false;
		}
	}
	return config_size_is_valid(&config->pebs_bytes, DSD_BUFFER_DEFAULT, DSD_BUFFER_MIN,
				    DSD_BUFFER_MAX) &&
	       config_size_is_valid(&config->bts_bytes, DSD_BUFFER_DEFAULT, bts_least,
				    DSD_BUFFER_MAX) &&
	       config_size_is_valid(&config->ring_bytes, DSD_RING_DEFAULT, DSD_RING_MIN,
				    DSD_RING_MAX) &&
	       is_power_of_2(config->ring_bytes) && config->wakeup_bytes <= config->ring_bytes / 2;
}

static int config_read_cpus(struct dsd_session_config *config, struct cpumask *cpus)
{
	unsigned int cpu;
	u8 *bitmap;
	int err = 0;

	if (!config->cpus_bytes || config->cpus_bytes > CPUS_BYTES_MAX)
		return -EINVAL;
	bitmap = memdup_user(u64_to_user_ptr(config->cpus), config->cpus_bytes);
	if (IS_ERR(bitmap))
		return PTR_ERR(bitmap);

	for (cpu = 0; cpu < config->cpus_bytes * 8 && !err; cpu++) {
		if (!(bitmap[cpu / 8] & BIT(cpu % 8)))
			continue;
		if (cpu < nr_cpu_ids && cpu_possible(cpu)) {
			cpumask_set_cpu(cpu, cpus);
		} else {
			config->refusal.cpu = cpu;
			err = -EINVAL;
		}
	}
	kfree(bitmap);
	return err ?: cpumask_empty(cpus) ? -EINVAL : 0;
}

static int config_check(struct dsd_session_config *config, struct cpumask *cpus)
{
	int err = config_is_valid(config) ? config_read_cpus(config, cpus) : -EINVAL;
	unsigned int i;

	if (err == -EINVAL)
		config->refusal.code = DSD_REFUSAL_INVALID;
	if (err)
		return err;
	if (task_active_pid_ns(current) != &init_pid_ns) {
		config->refusal.code = DSD_REFUSAL_PID_NAMESPACE;
		return -EOPNOTSUPP;
	}
	/* As with perf, a kernel that is locked down keeps its registers to itself. */
	for (i = 0; i < config->nr_events; i++)
		if (config->events[i].flags & DSD_EVENT_REGS)
			return security_locked_down(LOCKDOWN_PERF);
	return 0;
}

static long device_configure(struct dsd_session *session, void __user *arg)
{
	struct dsd_session_config config;
	cpumask_var_t cpus;
	int err;

	if (copy_from_user(&config, arg, sizeof(config)))
		return -EFAULT;
	if (!zalloc_cpumask_var(&cpus, GFP_KERNEL))
		return -ENOMEM;

	config.refusal = device_no_refusal;
	err = config_check(&config, cpus);
	if (!err) {
		mutex_lock(&dsd_lock);
		err = dsd_session_configure(session, &config, cpus);
		mutex_unlock(&dsd_lock);
	}
	free_cpumask_var(cpus);
	return copy_to_user(arg, &config, sizeof(config)) ? -EFAULT : err;
}

static int device_follow(struct dsd_session *session, pid_t pid)
{
	return session->filter ? dsd_filter_add(session->filter, pid) : -EINVAL;
}

static int device_ignore(struct dsd_session *session, pid_t pid)
{
	if (!session->links || !(session->config.flags & DSD_SESSION_BTS))
		return -EINVAL;
	/* Pairs with dsd_turns_add(), which may be running on any CPU. */
	smp_store_release(&session->ignored, session->ignored ?: dsd_filter_new(false));
	return session->ignored ? dsd_filter_add(session->ignored, pid) : -ENOMEM;
}

static long device_add_process(struct dsd_session *session, s32 __user *arg,
			       int (*add)(struct dsd_session *, pid_t))
{
	s32 pid;
	int err;

	if (get_user(pid, arg))
		return -EFAULT;
	mutex_lock(&dsd_lock);
	err = pid > 0 ? add(session, pid) : -EINVAL;
	if (err > 0 && session->started)
		dsd_session_flush(session);
	mutex_unlock(&dsd_lock);
	return min(err, 0);
}

static long device_start(struct dsd_session *session, void __user *arg)
{
	struct dsd_refusal refusal = device_no_refusal;
	int err;

	if (!device_links(session))
		return -ENXIO;
	/* A bad address must fail before anything has started. */
	if (copy_to_user(arg, &refusal, sizeof(refusal)))
		return -EFAULT;
	mutex_lock(&dsd_lock);
	err = dsd_session_start(session, &refusal);
	mutex_unlock(&dsd_lock);
	return err && copy_to_user(arg, &refusal, sizeof(refusal)) ? -EFAULT : err;
}

static long device_command(struct dsd_session *session, unsigned long arg,
			   void (*command)(struct dsd_session *))
{
	if (arg)
		return -EINVAL;
	if (!device_links(session))
		return -ENXIO;
	dsd_dump_wait();
	mutex_lock(&dsd_lock);
	command(session);
	mutex_unlock(&dsd_lock);
	return 0;
}

static long device_ioctl(struct file *file, unsigned int request, unsigned long arg)
{
	struct dsd_session *session = file->private_data;
	void __user *pointer = (void __user *)arg;

	switch (request) {
	case DSD_IOC_INFO:
		return device_info(pointer);
	case DSD_IOC_PROBE:
		return device_probe(pointer);
	case DSD_IOC_CONFIGURE:
		return device_configure(session, pointer);
	case DSD_IOC_FOLLOW:
		return device_add_process(session, pointer, device_follow);
	case DSD_IOC_IGNORE:
		return device_add_process(session, pointer, device_ignore);
	case DSD_IOC_START:
		return device_start(session, pointer);
	case DSD_IOC_FLUSH:
		return device_command(session, arg, dsd_session_flush);
	case DSD_IOC_STOP:
		return device_command(session, arg, dsd_session_stop);
	default:
		return -ENOTTY;
	}
}

static int device_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct dsd_link **links = device_links(file->private_data);
	unsigned long stride = DSD_RING_OFFSET(1) >> PAGE_SHIFT, cpu = vma->vm_pgoff / stride;

	if (!links)
		return -ENXIO;
	if (vma->vm_pgoff % stride || cpu >= nr_cpu_ids || !links[cpu] ||
	    !(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	vm_flags_set(vma, VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP);
	return dsd_ring_mmap(&links[cpu]->ring, vma);
}

static __poll_t device_poll(struct file *file, poll_table *table)
{
	struct dsd_session *session = file->private_data;
	struct dsd_link **links;
	__poll_t events = 0;
	unsigned int cpu;

	poll_wait(file, &session->readers, table);
	links = device_links(session);
	for (cpu = 0; links && cpu < nr_cpu_ids; cpu++) {
		if (!links[cpu])
			continue;
		if (dsd_ring_unread(&links[cpu]->ring) >= max(session->config.wakeup_bytes, 1U))
			events |= EPOLLIN | EPOLLRDNORM;
		if (READ_ONCE(links[cpu]->ring.own.state) == DSD_RING_HALTED)
			events |= EPOLLERR;
	}
	return events;
}

static int device_open(struct inode *inode, struct file *file)
{
	struct dsd_session *session;

	if (!perfmon_capable())
		return -EPERM;
	session = kzalloc(sizeof(*session), GFP_KERNEL);
	if (!session)
		return -ENOMEM;

	mutex_lock(&dsd_lock);
	dsd_session_init(session);
	mutex_unlock(&dsd_lock);
	file->private_data = session;
	return nonseekable_open(inode, file);
}

static int device_release(struct inode *inode, struct file *file)
{
	dsd_dump_wait();
	mutex_lock(&dsd_lock);
	dsd_session_cleanup(file->private_data);
	mutex_unlock(&dsd_lock);
	kfree(file->private_data);
	return 0;
}

static const struct file_operations device_operations = {
	.owner = THIS_MODULE,
	.open = device_open,
	.release = device_release,
	.unlocked_ioctl = device_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = device_mmap,
	.poll = device_poll,
};

/*
 * For dsd-kmod.service: what keeps both PEBS and BTS from the first CPU, in the words of
 * `dsctl doctor`, or an empty line. That perf holds the counters is left out, since it passes.
 */
static ssize_t blocker_show(struct device *device, struct device_attribute *attribute, char *text)
{
	static const char *const names[] = {
		[DSD_REFUSAL_NONE] = "",
		[DSD_REFUSAL_NO_DS] = "no-ds",
		[DSD_REFUSAL_KPTI] = "kpti",
		[DSD_REFUSAL_PERFMON_VERSION] = "perfmon-version",
		[DSD_REFUSAL_NO_PEBS] = "no-pebs",
		[DSD_REFUSAL_PEBS_FORMAT] = "pebs-format",
		[DSD_REFUSAL_CPU_MODEL] = "cpu-model",
		[DSD_REFUSAL_ERRATUM] = "erratum",
		[DSD_REFUSAL_FOREIGN_USER] = "foreign-user",
		[DSD_REFUSAL_VMX] = "vmx",
	};
	struct dsd_cpu_info info;
	u32 code = DSD_REFUSAL_NONE;

	mutex_lock(&dsd_lock);
	dsd_sessions_probe_first(&info);
	mutex_unlock(&dsd_lock);
	info.blockers &= ~DSD_REFUSAL_BIT(DSD_REFUSAL_COUNTERS_HELD);
	if (dsd_probe_refusal(info.blockers, false, true))
		code = dsd_probe_refusal(info.blockers, true, false);
	return sysfs_emit(text, "%s\n", names[code]);
}
static DEVICE_ATTR_ADMIN_RO(blocker);

static struct attribute *device_attrs[] = { &dev_attr_blocker.attr, NULL };
ATTRIBUTE_GROUPS(device);

static struct miscdevice device_node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "dsd",
	.mode = 0600,
	.fops = &device_operations,
	.groups = device_groups,
};

int dsd_device_init(void)
{
	return misc_register(&device_node);
}

void dsd_device_cleanup(void)
{
	misc_deregister(&device_node);
}
