/* SPDX-License-Identifier: MIT */
/* Prints the daemon's own tables of config keys and methods, for tests that must cover them all. */
#include "core/config.c" /* NOLINT(bugprone-suspicious-include): its tables are static */
#include "rpc/methods.h"

int main(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(limit_keys); i++)
		printf("config daemon %s\n", limit_keys[i].name);
	for (size_t i = 0; i < ARRAY_SIZE(daemon_keys); i++)
		printf("config daemon %s\n", daemon_keys[i]);
	for (size_t i = 0; i < ARRAY_SIZE(session_keys); i++)
		printf("config session %s\n", session_keys[i]);
	for (const struct method *method = methods; method->name; method++)
		printf("method %s\n", method->name);
	return 0;
}
