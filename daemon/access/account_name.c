// SPDX-License-Identifier: MIT
/* The user database may be on a server that does not answer, so it is asked off the loop. */
#include "access/account_name.h"

#include <pwd.h>

#include "core/blocking.h"

#define PATIENCE (2 * NS_PER_S)
#define ENTRY_MAX (64 * KIB)
#define LOOKUP_KEY BIT(32) /* beside the uid */

struct name_lookup {
	struct blocking call;
	struct account *account; /* only for the loop */
	uid_t uid;
	char name[ACCOUNT_NAME_MAX];
};

static void lookup_run(struct blocking *call)
{
	struct name_lookup *lookup = container_of(call, struct name_lookup, call);
	CLEANUP(freep) char *room = malloc(ENTRY_MAX);
	struct passwd entry, *found = NULL;

	if (room && getpwuid_r(lookup->uid, &entry, room, ENTRY_MAX, &found) == 0 && found &&
	    strlen(entry.pw_name) < sizeof(lookup->name))
		snprintf(lookup->name, sizeof(lookup->name), "%s", entry.pw_name);
}

static void lookup_done(struct blocking *call)
{
	const struct name_lookup *lookup = container_of(call, struct name_lookup, call);

	if (lookup->name[0])
		memcpy(lookup->account->name, lookup->name, sizeof(lookup->name));
}

static void lookup_free(struct blocking *call)
{
	free(container_of(call, struct name_lookup, call));
}

int account_name_step(struct account *account)
{
	if (!account->lookup) {
		struct name_lookup *lookup = malloc(sizeof(*lookup));

		*lookup = (struct name_lookup){
			{ lookup_run, lookup_done, lookup_free, LOOKUP_KEY | account->uid },
			account,
			account->uid,
		};
		account->lookup = &lookup->call;
		account->lookup_began = now_ns();
		blocking_start(account->lookup);
	}
	return account->lookup->finished || now_ns() - account->lookup_began > PATIENCE ? 0
											: STEP_WAIT;
}
