/* SPDX-License-Identifier: MIT */
/* What /proc says of processes. Failures are -errno; a task can vanish at any time. */
#pragma once

#include "record/record.h"

#define PROCFS_COMM_MAX 80 /* kernel workers have long names */

/* Zeroed is empty. */
struct id_list {
	uint32_t *ids;
	size_t n;
};

void id_list_done(struct id_list *list);
int id_list_add(struct id_list *list, uint32_t id);

/* Returns a descriptor for procfs_more_ids(). */
int procfs_open_threads(uint32_t pid);
/* Appends the next few dozen to @list. Returns 1 until the end, and then 0. */
int procfs_more_ids(int folder, struct id_list *list);
/* The same for all processes. *@folder is -1 before the first call and after the last. */
int procfs_processes(int *folder, struct id_list *list);
int procfs_comm(uint32_t pid, uint32_t tid, char comm[static PROCFS_COMM_MAX]);
/* It may block for any time. */
int procfs_read_maps(uint32_t pid, uint32_t tid, struct buf *text);
/* Or one that is exiting: neither has any memory. */
bool procfs_is_kernel_thread(uint32_t pid, uint32_t tid);
/* 0 if it is unknown. */
uint32_t procfs_parent(uint32_t pid);
/* Its effective uid. */
int procfs_owner(uint32_t pid, uid_t *ret);
