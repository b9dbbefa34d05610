// SPDX-License-Identifier: MIT
#include "export/export.h"

#define DRAIN_SIZE (256 * KIB)

const struct export_format *const export_formats[] = {
	&export_pprof, &export_folded, &export_perf, &export_html, NULL,
};

void export_done(struct export *export)
{
	if (export->state)
		export->format->done(export->state);
	free(export->state);
	stacks_done(&export->stacks);
	table_done_free(&export->build_ids);
	json_object_put(export->header);
	json_object_put(export->config);
	json_object_put(export->end);
	wall_clock_done(&export->clock);
	buf_done(&export->out);
}

int export_begin(struct export *export, struct error *err)
{
	export->stacks.by_data = export->format->by_data;
	if (export->format->by_data)
		symbols_want_types(export->symbols);
	export->state = export->format->size ? calloc(1, export->format->size) : NULL;
	return export->state ? export->format->begin(export, err) : 0;
}

void export_begin_again(struct export *export)
{
	stacks_done(&export->stacks);
	export->stacks = (struct stacks){ export->format->by_data };
	if (export->config)
		identities_take(&export->stacks.identities,
				&(struct record){ RECORD_CONFIG, .json = export->config });
	export->losses = (struct balance){ 0 };
	export->samples = export->first_time = export->last_time = 0;
}

void append_weight(struct json_object *array, double weight)
{
	json_append(array, json_object_new_uint64(weight_to_uint(weight)));
}

static int export_flush(struct export *export, struct error *err)
{
	size_t len = export->out.len;

	export->out.len = 0;
	return output_write(export->output, export->out.data, len, err);
}

int export_drain(struct export *export, struct error *err)
{
	return export->out.len < DRAIN_SIZE ? 0 : export_flush(export, err);
}

static void export_count(struct export *export, const struct sample *sample)
{
	export->samples++;
	if (!(sample->has & HAS(TIME)))
		return;
	export->first_time =
		export->last_time ? MIN(export->first_time, sample->time) : sample->time;
	export->last_time = MAX(export->last_time, sample->time);
}

int export_take(struct export *export, const struct process *process, const struct record *record,
		struct error *err)
{
	if (record_is_sample(record))
		export_count(export, &record->sample);
	else if (record->type == RECORD_HEADER && !export->header)
		export->header = json_object_get(record->json);
	else if (record->type == RECORD_END && !export->end)
		export->end = json_object_get(record->json);
	else if (record->type == RECORD_MAP && record->map.id.build_id_len)
		build_ids_add(&export->build_ids, record->map.path, strlen(record->map.path),
			      &record->map.id, record->map.pid == KERNEL_PID);
	else if (record->type == RECORD_LOST)
		balance_add_lost(&export->losses, &record->lost);
	if (record_is_json(record))
		wall_clock_take(&export->clock, record);
	if (record->type == RECORD_CONFIG) {
		json_object_put(export->config);
		export->config = json_object_get(record->json);
		identities_take(&export->stacks.identities, record);
	}
	if (record_is_sample(record) && !export->format->nameless)
		stacks_add(&export->stacks, export->symbols, process, record);
	return export->state ? export->format->take(export, process, record, err) : 0;
}

int export_finish(struct export *export, struct error *err)
{
	int r = export->format->write(export, err) ?: export_flush(export, err);

	return r < 0 ? r : output_finish(export->output, err);
}
