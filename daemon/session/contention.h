/* SPDX-License-Identifier: MIT */
/* Who else uses the hardware that a session needs, and who gives way. It only finds that out. */
#pragma once

#include "session/private.h"

/* Appends to @err's message who holds counters, as far as the session's owner may know. */
void contention_name_holders(const struct session *session, struct error *err);

/* Whether it is always on, and so leaves the hardware to anyone who needs it. */
bool contention_gives_way(const struct session *session);
/* Whether such a session must be off now. If so, @why says for whom. */
bool contention_has_rival(const struct session *session, struct error *why);
/* Whether session->next must wait for such a session to close its events, which is hastened. */
bool contention_must_wait(const struct session *session);

/* Whether another session depends on batched PEBS. */
bool contention_others_batch(const struct session *session);
/* What @sampler takes of the hardware. It may be NULL. */
struct plan_needs contention_needs(const struct sampler *sampler);
