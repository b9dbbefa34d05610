/* SPDX-License-Identifier: MIT */
#pragma once

#include "access/account.h"

/* Looks up account->name. It waits only so long; a later answer is still taken. */
int account_name_step(struct account *account);
