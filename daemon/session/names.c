/* SPDX-License-Identifier: MIT */
#include "session/names.h"

#include <inttypes.h>

#include "access/policy.h"
#include "base/units.h"

struct session_name session_name_for(const struct session *session, const struct peer *peer)
{
	struct session_name name;

	if (session->kind == SESSION_CONFIG || (peer && peer->uid == session->owner.uid))
		snprintf(name.s, sizeof(name.s), "%s", session->name);
	else
		snprintf(name.s, sizeof(name.s), "%s/%s", account_name(session->account),
			 session->name);
	return name;
}

char *session_make_name(struct daemon *daemon)
{
	char name[32];
	bool taken;

	do {
		snprintf(name, sizeof(name), "record-%" PRIu64, ++daemon->last_record);
		taken = false;
		list_for_each(struct session, session, &daemon->sessions, in_daemon)
			taken |= streq(session->name, name);
	} while (taken);
	return strdup(name);
}

struct session *session_find_configured(const struct daemon *daemon, const char *name)
{
	list_for_each(struct session, session, &daemon->sessions, in_daemon)
		if (session->kind == SESSION_CONFIG && streq(session->name, name))
			return session;
	return NULL;
}

/* Of the user called @user, or if that is NULL of @uid. */
static struct session *session_find_owned(const struct daemon *daemon, const char *user,
					  uint64_t uid, const char *name)
{
	list_for_each(struct session, session, &daemon->sessions, in_daemon)
		if (session->kind != SESSION_CONFIG && streq(session->name, name) &&
		    (user ? streq(account_name(session->account), user)
			  : session->owner.uid == uid))
			return session;
	return NULL;
}

static struct session *session_lookup(const struct daemon *daemon, const struct peer *peer,
				      const char *name)
{
	const char *slash = strrchr(name, '/');
	char user[80];
	uint64_t uid;

	if (!slash)
		return session_find_owned(daemon, NULL, peer->uid, name)
			       ?: session_find_configured(daemon, name);

	snprintf(user, sizeof(user), "%.*s", (int)MIN(slash - name, 79), name);
	if (parse_uint(user, "uid", &uid, NULL) == 0)
		return session_find_owned(daemon, NULL, uid, slash + 1);
	return session_find_owned(daemon, user, 0, slash + 1);
}

static int session_not_found(const struct daemon *daemon, const struct peer *peer, const char *name,
			     struct error *err)
{
	struct suggestion suggestion = { name };

	list_for_each(struct session, session, &daemon->sessions, in_daemon)
		if (streq(session->name, name) && policy_may_watch(peer, session))
			return error_set(err, -ENOENT, REASON_NOT_FOUND,
					 "you have no session '%s'; did you mean '%s'?", name,
					 session_name_for(session, peer).s);
	list_for_each(struct session, session, &daemon->sessions, in_daemon)
		if (policy_may_watch(peer, session) &&
		    (session->kind == SESSION_CONFIG || session->owner.uid == peer->uid))
			suggestion_offer(&suggestion, session->name);
	if (suggestion.best)
		return error_set(err, -ENOENT, REASON_NOT_FOUND,
				 "there is no session '%.150s'; did you mean '%s'?", name,
				 suggestion.best);
	return error_set(
		err, -ENOENT, REASON_NOT_FOUND,
		"there is no session '%.150s'; `dsctl status` lists those that you may see", name);
}

static bool names_own(const struct daemon *daemon, const struct peer *peer, const char *name)
{
	struct account *account = table_get(&daemon->accounts, peer->uid);
	const char *rest = account ? startswith(name, account_name(account)) : NULL;

	return !strchr(name, '/') || (rest && *rest == '/');
}

int session_find(struct session **ret, const struct daemon *daemon, const struct peer *peer,
		 const char *name, bool change, struct error *err)
{
	struct session *session = session_lookup(daemon, peer, name);

	if (session && (change ? policy_may_change : policy_may_watch)(peer, session)) {
		*ret = session;
		return 0;
	}

	/* An ordinary user does not learn what others have called their sessions. */
	if (peer->level == LEVEL_USER && (session || !names_own(daemon, peer, name)))
		return error_set(err, -EACCES, REASON_DENIED,
				 "'%.150s' is not a session of yours; root and the group '%s' may "
				 "watch any, and only root may change them",
				 name, daemon->config->group);
	if (!session)
		return session_not_found(daemon, peer, name, err);
	return error_set(err, -EACCES, REASON_DENIED, "only %s may %s session %.150s",
			 session->kind == SESSION_CONFIG || session->root_only
				 ? "root"
				 : "its owner and root",
			 change ? "change" : "see", name);
}

int session_check_name(const struct daemon *daemon, const struct peer *peer, const char *name,
		       struct session **ret_ended, struct error *err)
{
	struct session *old = session_find_owned(daemon, NULL, peer->uid, name);

	if (session_name_check(name, err) < 0)
		return -EINVAL;
	if (config_session(daemon->config, name))
		return error_set(
			err, -EEXIST, REASON_EXISTS,
			"the name %s belongs to a session of the config file; choose another",
			name);
	if (old && (old->state != STATE_ENDED || !policy_may_change(peer, old)))
		return error_set(
			err, -EEXIST, REASON_EXISTS,
			"you have a session called %s already; change it with `dsctl set`, "
			"stop it, or choose another name",
			name);
	*ret_ended = old;
	return 0;
}
