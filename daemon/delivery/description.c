/* SPDX-License-Identifier: MIT */
#include "delivery/description.h"

#include "stream/stream.h"

#define RECORDS_AT_A_TIME 256

struct description {
	struct outbox_source source;
	struct sink sink;
	struct snapshot *snapshot;
	struct snapshot_cursor cursor;
	struct view view; /* without its filter */
	struct buf *out;
};

static void description_encode(struct sink *sink, struct record *record)
{
	struct description *description = container_of(sink, struct description, sink);

	view_encode(&description->view, record, description->out);
}

static bool description_fill(struct outbox_source *source, struct buf *out)
{
	struct description *description = container_of(source, struct description, source);

	description->out = out;
	return snapshot_describe(description->snapshot, &description->cursor, RECORDS_AT_A_TIME,
				 &description->sink);
}

static void description_free(struct outbox_source *source)
{
	struct description *description = container_of(source, struct description, source);

	snapshot_unref(description->snapshot);
	free(description);
}

void description_put(struct outbox *outbox, struct snapshot *snapshot, const struct view *view)
{
	struct description *description = malloc(sizeof(*description));

	*description = (struct description){
		.source = { description_fill, description_free, snapshot_bytes(snapshot) },
		.sink.put = description_encode,
		.snapshot = snapshot_ref(snapshot),
		.view = *view,
	};
	description->view.where = NULL;
	outbox_put_source(outbox, &description->source);
}
