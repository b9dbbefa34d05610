/* SPDX-License-Identifier: MIT */
/* Vendors' event names, through libpfm4. The table is always named, so the host plays no part. */
#include <perfmon/pfmlib.h>
#include <pthread.h>

#include "pmu/resolve.h"

#define SELECT_USER BIT(16)
#define SELECT_KERNEL BIT(17)
#define SELECT_INTERRUPT BIT(20)
#define SELECT_ENABLE BIT(22)
#define SELECT_AMD_GUEST_HOST (BIT(40) | BIT(41))

static int init_result;

static void vendor_init(void)
{
	/* The only way to reach the tables of CPUs that libpfm4 does not detect. */
	setenv("LIBPFM_ENCODE_INACTIVE", "1", 1);
	init_result = pfm_initialize();
	unsetenv("LIBPFM_ENCODE_INACTIVE");
}

int vendor_encode(const char *table, const char *name, struct resolved *ret, const char **ret_why)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint64_t codes[8] = { 0 };
	pfm_pmu_encode_arg_t arg = { .codes = codes, .count = ARRAY_SIZE(codes) };
	char full[2 * EVENT_TEXT_MAX];
	int r;

	pthread_once(&once, vendor_init);
	snprintf(full, sizeof(full), "%s::%s", table, name);
	r = init_result ?: pfm_get_os_event_encoding(full, PFM_PLM0 | PFM_PLM3, PFM_OS_NONE, &arg);
	if (r != PFM_SUCCESS) {
		*ret_why = pfm_strerror(r);
		return r == PFM_ERR_NOTFOUND ? -ENOENT : -EINVAL;
	}

	ret->config[0] = codes[0] & ~(SELECT_USER | SELECT_KERNEL | SELECT_INTERRUPT |
				      SELECT_ENABLE | SELECT_AMD_GUEST_HOST);
	ret->config[1] = arg.count > 1 ? codes[1] : 0;
	if (!(codes[0] & SELECT_USER) != !(codes[0] & SELECT_KERNEL))
		ret->rings = codes[0] & SELECT_USER ? MOD_USER : MOD_KERNEL;
	return 0;
}
