/* SPDX-License-Identifier: MIT */
/* What /proc says of a task's namespaces and status. @task is its folder there. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

/*
 * Opens the folder of thread @tid of @pid, and returns it or -errno. It reads who owns its files
 * (@ret_owner may be NULL), and after that its `status`.
 */
int task_open(uint32_t pid, uint32_t tid, struct buf *ret_status, uid_t *ret_owner);
/* What follows @key, such as "\nUid:\t", in a status; or NULL. */
const char *status_value(const char *status, const char *key);
/* The id under @key ("\nNSpid:" or "\nNStgid:") in the pid namespace @depth below ours; or 0. */
uint32_t status_id(const char *status, const char *key, unsigned int depth);

/* Its namespace of @kind, such as "ns/pid", as an inode; 0 if we may not look. */
ino_t namespace_of(int task, const char *kind);
/* 1 if that is the namespace @wanted or below it, 0 if not, or -errno. */
int namespace_is_within(int task, const char *kind, ino_t wanted);

/* Whether the daemon is in the machine's first pid namespace, where it sees every task. */
bool namespace_sees_all_pids(void);
/* The same for cgroups. */
bool namespace_sees_all_cgroups(void);
