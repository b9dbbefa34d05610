/* SPDX-License-Identifier: MIT */
#include "../seeded.h"
#include "record/cgroup_names.h"
#include "record/fields.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define OTHER "f123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define POD "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice/"

static void paths_name_their_unit_and_container(void **state)
{
	static const char *const cases[][3] = {
		{ "/", "", "" },
		{ "/init.scope", "init.scope", "" },
		{ "/system.slice", "", "" },
		{ "/system.slice/db.service", "db.service", "" },
		{ "/system.slice/db.service/workers/a.service", "db.service", "" },
		{ "/system.slice/system-getty.slice/getty@tty1.service", "getty@tty1.service", "" },
		{ "/system.slice/_cpu.service", "cpu.service", "" },
		{ "/system.slice/a \"b\".service", "", "" },
		{ "/system.slice/.service", "", "" },
		{ "/mine/db.service", "", "" },
		{ "/user.slice/user-1.slice/user@1.service/app.slice/a.scope", "user@1.service",
		  "" },

		{ "/system.slice/docker-" ID ".scope", "docker-" ID ".scope", ID },
		{ "/docker/" ID, "", ID },
		{ "/docker/" ID "/docker/" OTHER, "", ID },
		{ "/docker/" ID "0", "", "" },
		{ "/docker/0123456789ab", "", "" },
		{ "/system.slice/docker.service", "docker.service", "" },
		{ POD "cri-containerd-" ID ".scope", "cri-containerd-" ID ".scope", ID },
		{ "/kubepods/burstable/pod1-2/" ID, "", ID },
		{ "/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:" ID,
		  "containerd.service", ID },
		{ POD "crio-" ID ".scope/container", "crio-" ID ".scope", ID },
		{ POD "crio-conmon-" ID ".scope", "crio-conmon-" ID ".scope", "" },
		{ "/kubepods/pod1-2/crio-" ID, "", ID },
		{ "/machine.slice/libpod-" ID ".scope/container", "libpod-" ID ".scope", ID },
		{ "/machine.slice/libpod-conmon-" ID ".scope", "libpod-conmon-" ID ".scope", "" },
		{ "/libpod_parent/libpod-" ID, "", ID },
		{ "/system.slice/web.service/libpod-payload-" ID, "web.service", ID },

		{ "/lxc.payload.web/system.slice/db.service", "", "web" },
		{ "/lxc.monitor.web", "", "" },
		{ "/lxc/101/ns", "", "101" },
		{ "/lxc", "", "" },
		{ "/machine.slice/systemd-nspawn@web.service/payload/init.scope",
		  "systemd-nspawn@web.service", "web" },
		{ "/machine.slice/systemd-nspawn@web.service/supervisor",
		  "systemd-nspawn@web.service", "" },
		{ "/machine.slice/machine-a\\x2db.scope/payload", "machine-a\\x2db.scope", "a-b" },
		{ "/machine.slice/machine-qemu\\x2d1.scope/libvirt", "machine-qemu\\x2d1.scope",
		  "" },
		{ "/system.slice/db.service/payload", "db.service", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct cgroup_parts parts;

		cgroup_parts_find(cases[i][0], &parts);
		if (!streq(parts.unit, cases[i][1]) || !streq(parts.container, cases[i][2]))
			fail_msg("%s gave '%s' and '%s'", cases[i][0], parts.unit, parts.container);
	}
}

static void a_cgroup_is_shared_and_goes_with_its_last_holder(void **state)
{
	struct table pool = { 0 };
	struct text_pool texts = { 0 };
	struct cgroup_names *kept = cgroup_pool_get(&pool, &texts, "/a.service");

	assert_int_equal(kept->has, HAS(CGROUP) | HAS(UNIT));
	assert_null(cgroup_pool_get(&pool, &texts, ""));
	for (int i = 0; i < 100000; i++) {
		char path[32];

		snprintf(path, sizeof(path), "/u%d.service", i);
		cgroup_pool_put(&pool, cgroup_pool_get(&pool, &texts, path));
		text_pool_sweep(&texts);
	}
	assert_int_equal(pool.count, 1);
	assert_in_range(texts.texts.count, 2, 2000);
	assert_ptr_equal(cgroup_pool_get(&pool, &texts, "/a.service"), kept);
	cgroup_pool_put(&pool, kept);
	cgroup_pool_put(&pool, kept);
	assert_int_equal(pool.count, 0);
	text_pool_done(&texts);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(paths_name_their_unit_and_container),
		cmocka_unit_test(a_cgroup_is_shared_and_goes_with_its_last_holder),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
