/* SPDX-License-Identifier: MIT */
/* A config file. */
#include "core/config.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(config_freep) struct config *config = NULL;
	CLEANUP(freep) char *text = calloc(1, size + 1);
	struct error err = { 0 };
	int r = config_parse(&config, "etc/dsd.conf", memcpy(text, data, size), size, &err);

	check_refusal(r, &err);
	if (r < 0) {
		CHECK(startswith(err.message, "etc/dsd.conf"));
		return 0;
	}
	json_object_put(limits_to_json(&config->limits));
	for (size_t i = 0; i < config->n_sessions; i++) {
		CHECK(config_session(config, config->sessions[i].name) == &config->sessions[i]);
		check_spec(&config->sessions[i].spec);
	}
	return 0;
}
