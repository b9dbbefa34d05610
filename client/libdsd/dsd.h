/* SPDX-License-Identifier: MIT */
/*
 * libdsd: a client of the dsd sampling daemon. Link with `pkg-config --cflags --libs libdsd`.
 *
 * A function that returns int gives a negative errno for a failure, and writes its outputs only on
 * success. Nothing here prints, exits, raises a signal or starts a thread. A client and its records
 * belong to one thread at a time; different clients are independent.
 */
#ifndef DSD_H
#define DSD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One connection: any number of calls, and then at most one stream. */
struct dsd_client;
/* One line of a stream. */
struct dsd_record;

/* The library's version, such as "0.1.0". */
const char *dsd_version(void);
/* $DSD_SOCKET, else "/run/dsd/dsd.sock". */
const char *dsd_default_socket(void);

/* Makes a client that is not yet connected. Fails only with -ENOMEM. */
int dsd_client_new(struct dsd_client **ret);
/* Hangs up, which ends a session made by dsd_client_record(). Accepts NULL, and returns NULL. */
struct dsd_client *dsd_client_free(struct dsd_client *client);

/* After a failure: what failed, why, and what to try. It may hold users' text. Never NULL. */
const char *dsd_client_error(const struct dsd_client *client);
/*
 * After a failure: a word for programs. When the daemon refuses, the errno follows from it:
 * "denied" EACCES, "unsupported" EOPNOTSUPP, "busy" EBUSY, "quota" EDQUOT, "invalid" EINVAL,
 * "not-found" ENOENT, "exists" EEXIST, "failed" EIO.
 */
const char *dsd_client_error_reason(const struct dsd_client *client);

/*
 * How long to wait for a connection or a reply: 60 s at first, and for ever if negative. Past it
 * comes -ETIMEDOUT, and the client is no longer connected.
 */
void dsd_client_set_timeout(struct dsd_client *client, int milliseconds);

/*
 * Connects to the socket at @path, or to the default for NULL, in place of any earlier connection.
 * -ECONNREFUSED means that no daemon is there.
 */
int dsd_client_connect(struct dsd_client *client, const char *path);

/*
 * Calls a method and waits for its reply. @params is a JSON object, or NULL for none. *@ret_result
 * is JSON on one line, valid until the next request; @ret_result may be NULL. The two methods that
 * begin a stream have their own functions.
 */
int dsd_client_call(struct dsd_client *client, const char *method, const char *params,
		    const char **ret_result);

/* Call session.record or session.watch. After success, the connection carries only records. */
int dsd_client_record(struct dsd_client *client, const char *params);
int dsd_client_watch(struct dsd_client *client, const char *params);

/* The name of the stream's session, for calls by another client; NULL without a stream. */
const char *dsd_client_session(const struct dsd_client *client);

/*
 * The descriptor to poll for POLLIN once a read has given -EAGAIN; or -ENOTCONN. It stays the
 * client's: do not read or close it.
 */
int dsd_client_fd(const struct dsd_client *client);

/*
 * Reads the next record, waiting up to @milliseconds: not at all for 0, for ever if negative.
 * Returns 1 with *@ret, which is valid until the next read, or 0 once the `end` record was read.
 * Fails with -EAGAIN if nothing came in time, -EINTR if a signal handler ran meanwhile, and
 * -EBADMSG for a line that is no record; reading may go on after those. -ECONNRESET means that the
 * daemon went away before the `end`.
 */
int dsd_client_next(struct dsd_client *client, int milliseconds, const struct dsd_record **ret);

/*
 * Like dsd_client_next(), but gives all the whole lines that have arrived, unparsed. The last byte
 * is a newline, and no NUL follows it.
 */
int dsd_client_next_lines(struct dsd_client *client, int milliseconds, const char **ret_lines,
			  size_t *ret_size);

/* Asks for the stream's end, over a second connection. Read on to get the rest and the `end`. */
int dsd_client_stop(struct dsd_client *client);

enum dsd_record_type {
	DSD_RECORD_OTHER = 0, /* a type that is not listed here; the getters still work */
	DSD_RECORD_HEADER = 1,
	DSD_RECORD_CONFIG = 2,
	DSD_RECORD_SAMPLE = 3,
	DSD_RECORD_BRANCH = 4,
	DSD_RECORD_TASK = 5,
	DSD_RECORD_MAP = 6,
	DSD_RECORD_LOST = 7,
	DSD_RECORD_STATE = 8,
	DSD_RECORD_END = 9
};

enum dsd_record_type dsd_record_get_type(const struct dsd_record *record);
/* The line as it came, without its newline. */
const char *dsd_record_get_json(const struct dsd_record *record);

/*
 * The getters take a field's name, with dots to go into objects and arrays: "addr", "mem.level",
 * "regs.ax", "lbr.0.from", "lost.kernel". They return 0; -ENODATA if the field is absent, which is
 * never the same as zero; or -EDOM if it is of another type. What they point to lives as long as
 * the record.
 */

/* A number, or an address or a register, which JSON holds as a hex string. */
int dsd_record_get_uint(const struct dsd_record *record, const char *field, uint64_t *ret);
/* Gives 0 or 1. */
int dsd_record_get_bool(const struct dsd_record *record, const char *field, int *ret);
/* Gives UTF-8. */
int dsd_record_get_string(const struct dsd_record *record, const char *field, const char **ret);
/* The number of elements of an array. */
int dsd_record_get_length(const struct dsd_record *record, const char *field, size_t *ret);
/* A sample's whole `stack`, leaf first. */
int dsd_record_get_stack(const struct dsd_record *record, const uint64_t **ret_addresses,
			 size_t *ret_length);

#ifdef __cplusplus
}
#endif

#endif
