/* SPDX-License-Identifier: MIT */
#include "target/input.h"

#include "target/attach.h"
#include "target/merge.h"

static struct input *input_of(struct sink *sink)
{
	return container_of(sink, struct input, sink);
}

static bool input_before_exec(struct sink *sink, uint64_t time)
{
	const struct task_tracker *tracking = &input_of(sink)->target->tracking;

	/* After a loss, the record of the exec may never come. */
	return tracking->exec_time ? time < tracking->exec_time : !tracking->lossy;
}

static bool input_has_subscriber(struct sink *sink)
{
	return !list_empty(&input_of(sink)->subscribers);
}

static void input_withhold(struct sink *sink)
{
	list_for_each(struct listener, listener, &input_of(sink)->subscribers, in_input)
		listener->ops->withhold(listener);
}

static const struct sampler_callbacks input_callbacks = { input_before_exec, input_has_subscriber,
							  input_withhold };

int input_new(struct input **ret, struct target *target, const struct sampler_ops *source,
	      const struct sampler_request *request, struct error *err)
{
	struct sampler *sampler;
	struct input *input;
	int r = source->new (&sampler, request, err);

	if (r < 0)
		return r;

	*ret = input = calloc(1, sizeof(*input));
	input->sink.put = merge_put;
	input->target = target;
	input->sampler = sampler;
	input->refs = 1;
	input->request = *request;
	input->buffer = request->spec->buffer;
	list_init(&input->in_target);
	list_init(&input->subscribers);

	sampler->ops = source;
	sampler->callbacks = &input_callbacks;
	sampler->sink = &input->sink;
	sampler->allowance = (struct cost){ UINT64_MAX, UINT64_MAX };
	sampler->cgroup_fd = -1;
	sampler->per_task = request->per_task;
	if (request->per_task && source->attach_thread)
		sampler->coverage = calloc(1, sizeof(*sampler->coverage));
	return 0;
}

static int input_connect(struct input *input, struct error *err)
{
	const struct sampler *sampler = input->sampler;

	input->wakeups = calloc(sampler->n_readers + 1, sizeof(struct event *));
	if (!input->wakeups || merge_add(input) < 0)
		return error_oom(err);
	for (size_t i = 0; i < sampler->n_readers; i++) {
		sampler->readers[i]->sink = &input->sink;
		if (sampler->readers[i]->fd < 0)
			continue;
		input->wakeups[i] =
			event_watch(sampler->readers[i]->fd, EV_READ | EV_ET | EV_PERSIST,
				    target_wake, input->target);
		if (!input->wakeups[i])
			return error_oom(err);
	}

	/* Software events are matched across samplers by their order, as are a CPU's two rings. */
	input->has_runs = sampler->plan && sampler->n_readers == cpuset_count(&sampler->cpus);
	for (size_t i = 0; sampler->plan && i < sampler->plan->n_events; i++)
		input->has_runs &= sampler->plan->events[i].hardware;
	return 0;
}

int input_open_step(struct input *input, struct error *err)
{
	struct sampler *sampler = input->sampler;
	int r = 0;

	if (input->open)
		return 0;
	if (!input->wakeups) {
		input->opened = input->opened ?: now_ns();
		sampler->tasks = input->target->tasks;
		input->request.machine = input->request.host->machine;
		r = sampler->ops->open(sampler, &input->request, err) ?: input_connect(input, err);
	}
	if (r == 0 && sampler->per_task)
		r = attach_step(input, err);
	input->open = r == 0;
	return r;
}

int input_stop_step(struct input *input)
{
	input->sampler->stopped = true;
	input->shareable = false;
	return input->sampler->ops->stop ? input->sampler->ops->stop(input->sampler) : 0;
}

struct input *input_release(struct input *input, struct list *closing)
{
	if (!input || --input->refs)
		return NULL;

	for (size_t i = 0; input->wakeups && i < input->sampler->n_readers; i++)
		event_drop(input->wakeups[i]);
	list_remove(&input->in_target);
	list_append(closing, &input->in_target);
	return NULL;
}

int inputs_close_step(struct list *closing)
{
	struct input *input = list_first(closing, struct input, in_target);
	struct sampler *sampler;
	struct plan *plan;

	if (!input)
		return 0;
	sampler = input->sampler;
	if (sampler->ops->close_one && sampler->ops->close_one(sampler))
		return STEP_MORE;

	plan = sampler->plan;
	closep(&sampler->cgroup_fd);
	coverage_free(sampler->coverage);
	sampler->ops->free(sampler);
	plan_free(plan);
	list_remove(&input->in_target);
	attach_done(input);
	free(input->wakeups);
	free(input);
	return STEP_MORE;
}
