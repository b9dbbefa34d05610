/* SPDX-License-Identifier: MIT */
/* A state file. Whatever is taken from it must survive being saved again. */
#include "fuzz.h"
#include "session/saved_format.h"

static void check_entry(struct json_object *entry)
{
	CLEANUP(json_object_putp) struct json_object *again = NULL;
	struct saved_session first, second;
	struct error err;

	CHECK(saved_session_parse(entry, &first, &err) == 0);
	again = saved_session_to_json(&first);
	if (saved_session_parse(again, &second, &err) < 0)
		fuzz_fail("%s: %s", err.message, json_object_to_json_string(again));
	CHECK(streq(first.name, second.name) && first.keep == second.keep);
	CHECK(first.owner.uid == second.owner.uid && first.owner.level == second.owner.level);
	CHECK(spec_equal(&first.spec, &second.spec));
	spec_done(&first.spec);
	spec_done(&second.spec);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(json_object_putp) struct json_object *sessions = NULL;
	struct error err = { 0 };

	check_refusal(saved_parse((const char *)data, size, &sessions, &err), &err);
	for (size_t i = 0; i < json_length(sessions); i++)
		check_entry(json_object_array_get_idx(sessions, i));
	return 0;
}
