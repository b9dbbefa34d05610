/* SPDX-License-Identifier: MIT */
#include "session/names.h"

#include <inttypes.h>

#include "base/units.h"
#include "session/private.h"

/* The user's name, and for a container its pid namespace, as lsns shows it. */
static struct session_name session_owner_name(const struct session *session)
{
	const struct peer *owner = &session->access.owner;
	struct session_name name;

	if (peer_is_confined(owner))
		snprintf(name.s, sizeof(name.s), "%.64s@%ju", session->account->name,
			 (uintmax_t)owner->pid_ns);
	else
		snprintf(name.s, sizeof(name.s), "%s", session->account->name);
	return name;
}

struct session_name session_name_for(const struct session *session, const struct peer *peer)
{
	struct session_name name;

	if (session->kind == SESSION_CONFIG ||
	    (peer && policy_shares_names(peer, &session->access.owner)))
		snprintf(name.s, sizeof(name.s), "%s", session->name);
	else
		snprintf(name.s, sizeof(name.s), "%.76s/%s", session_owner_name(session).s,
			 session->name);
	return name;
}

char *session_make_name(struct sessions *sessions)
{
	char name[32];
	bool taken;

	do {
		snprintf(name, sizeof(name), "record-%" PRIu64, ++sessions->last_record);
		taken = false;
		sessions_for_each(session, sessions)
			taken |= streq(session->name, name);
	} while (taken);
	return strdup(name);
}

struct session *session_find_configured(const struct sessions *sessions, const char *name)
{
	sessions_for_each(session, sessions)
		if (session->kind == SESSION_CONFIG && session_is_listed(session) &&
		    streq(session->name, name))
			return session;
	return NULL;
}

/* Of the user called @user, or if that is NULL of @peer. */
static struct session *session_find_owned(const struct sessions *sessions, const char *user,
					  const struct peer *peer, const char *name)
{
	sessions_for_each(session, sessions)
		if (session->kind != SESSION_CONFIG && session_is_listed(session) &&
		    streq(session->name, name) &&
		    (user ? streq(session_owner_name(session).s, user)
			  : policy_shares_names(peer, &session->access.owner)))
			return session;
	return NULL;
}

static struct session *session_lookup(const struct sessions *sessions, const struct peer *peer,
				      const char *name)
{
	const char *slash = strrchr(name, '/');
	char user[80];
	uint64_t uid;

	if (peer_is_confined(peer))
		return session_find_owned(sessions, NULL, peer, name);
	if (!slash)
		return session_find_owned(sessions, NULL, peer, name)
			       ?: session_find_configured(sessions, name);

	snprintf(user, sizeof(user), "%.*s", (int)MIN(slash - name, 79), name);
	if (parse_uint(user, "uid", &uid, NULL) == 0 && uid == (uid_t)uid)
		return session_find_owned(sessions, NULL, &(struct peer){ .uid = (uid_t)uid },
					  slash + 1);
	return session_find_owned(sessions, user, NULL, slash + 1);
}

static int session_not_found(const struct sessions *sessions, const struct peer *peer,
			     const char *name, struct error *err)
{
	struct suggestion suggestion = { name };

	sessions_for_each(session, sessions)
		if (session_is_listed(session) && streq(session->name, name) &&
		    policy_may_watch(peer, &session->access))
			return error_set(err, -ENOENT, REASON_NOT_FOUND,
					 "you have no session '%s'; did you "
					 "mean '%s'?",
					 name, session_name_for(session, peer).s);
	sessions_for_each(session, sessions)
		if (session_is_listed(session) && policy_may_watch(peer, &session->access) &&
		    (session->kind == SESSION_CONFIG ||
		     policy_shares_names(peer, &session->access.owner)))
			suggestion_offer(&suggestion, session->name);
	if (suggestion.best)
		return error_set(err, -ENOENT, REASON_NOT_FOUND,
				 "there is no session '%.150s'; did you mean '%s'?", name,
				 suggestion.best);
	return error_set(
		err, -ENOENT, REASON_NOT_FOUND,
		"there is no session '%.150s'; `dsctl status` lists those that you may see", name);
}

static bool name_is_of_peer(const struct sessions *sessions, const struct peer *peer,
			    const char *name)
{
	const struct account *account = table_get(&sessions->accounts.by_uid, peer->uid);
	const char *rest = account ? startswith(name, account->name) : NULL;

	return !strchr(name, '/') || (rest && *rest == '/');
}

int session_find(struct session **ret, const struct sessions *sessions, const struct peer *peer,
		 const char *name, bool change, struct error *err)
{
	struct session *session = session_lookup(sessions, peer, name);

	if (session && (change ? policy_may_change : policy_may_watch)(peer, &session->access)) {
		*ret = session;
		return 0;
	}

	if (peer_is_confined(peer))
		return session_not_found(sessions, peer, name, err);
	/* An ordinary user does not learn what others have called their sessions. */
	if (peer->level == LEVEL_USER && (session || !name_is_of_peer(sessions, peer, name)))
		return error_set(err, -EACCES, REASON_DENIED,
				 "'%.150s' is not a session of yours; root and the group '%s' may "
				 "watch any, and only root may change them",
				 name, sessions->config->group);
	if (!session)
		return session_not_found(sessions, peer, name, err);
	return error_set(err, -EACCES, REASON_DENIED, "only %s may %s session %.150s",
			 session->kind == SESSION_CONFIG || session->access.root_only
				 ? "root"
				 : "its owner and root",
			 change ? "change" : "see", name);
}

int session_check_name(const struct sessions *sessions, const struct peer *peer, const char *name,
		       struct error *err)
{
	if (session_name_check(name, err) < 0)
		return -EINVAL;
	if (!peer_is_confined(peer) && config_session(sessions->config, name))
		return error_set(
			err, -EEXIST, REASON_EXISTS,
			"the name %s belongs to a session of the config file; choose another",
			name);
	sessions_for_each(old, sessions) {
		if (old->kind != SESSION_CONFIG && !old->discarded &&
		    policy_shares_names(peer, &old->access.owner) && streq(old->name, name) &&
		    (old->state != STATE_ENDED || !policy_may_change(peer, &old->access)))
			return error_set(
				err, -EEXIST, REASON_EXISTS,
				"you have a session called %s already; change it with `dsctl set`, "
				"stop it, or choose another name",
				name);
	}
	return 0;
}

bool session_is_replaced(const struct session *session, const struct session *newer)
{
	return session->state == STATE_ENDED && session->kind == SESSION_NAMED &&
	       newer->kind == SESSION_NAMED &&
	       policy_shares_names(&session->access.owner, &newer->access.owner) &&
	       streq(session->name, newer->name);
}
