// SPDX-License-Identifier: MIT
#include <curses.h>
#include <inttypes.h>
#include <locale.h>
#include <poll.h>
#include <termcap.h>

#include "ui/interrupt.h"
#include "dsctl/screen.h"

#define ROWS_MAX 200
#define PAGES_ROWS_MAX 10 /* so that its second table is visible too */
#define DETAILS_MAX 50
#define WIDTH_MIN 20
#define TABS_WIDTH 100 /* below this, the names of the other views are cut */
#define ESCAPE 27
#define ESCAPE_DELAY_MS 50
#define CONTROL(letter) ((letter)&0x1f)
#define MESSAGE_NS (8 * NS_PER_S)

static const char *const help_lines[][2] = {
	{ "1 to 8", "mem, data, sharing, pages, code, branches, types, processes; or Tab" },
	{ "Up, Down", "choose a row; also k, j, Page Up, Page Down, Home and End" },
	{ "Enter", "that row in full; Esc goes back" },
	{ "s", "sort by the next key" },
	{ "l", "code by line, or by function" },
	{ "b", "processes by thread, cgroup, unit or container" },
	{ "+, -", "double or halve the period; a named session changes for all its watchers" },
	{ "z", "forget the samples so far" },
	{ "Space", "hold the screen still, while sampling goes on" },
	{ "?", "this help" },
	{ "q", "quit" },
};

struct screen {
	struct report_run *run;
	FILE *keyboard; /* if that is not stdin */
	SCREEN *terminal;
	struct pollfd keys;

	enum report_kind kind; /* that is shown; the run's, once the user has chosen one */
	struct json_object *answer;
	struct json_object *opened; /* the row that is shown in full, as last seen; or NULL */
	struct sheet head, body, foot;
	size_t cursor; /* among the body's rows */
	const void *chosen; /* the identity of the row that the user moved to; or NULL */
	size_t scroll;

	char message[1024];
	uint64_t message_until;
	bool helping, held, ended, leaving;
	bool stale; /* the answer must be made anew, even if the screen is held */
};

void screen_abandon(void)
{
	static bool tried; /* endwin() may itself run out of memory */

	if (tried || !stdscr)
		return;
	tried = true;
	endwin();
}

static void screen_done(struct screen *screen)
{
	struct input_stage *stage = &screen->run->stage;

	screen->run->screen = NULL;
	stage->poll = NULL;
	stage->wake = NULL;
	stage->due = 0;
	diag_divert(NULL, NULL);
	if (screen->terminal) {
		endwin();
		delscreen(screen->terminal);
	}
	fclosep(&screen->keyboard);
	sheet_done(&screen->head);
	sheet_done(&screen->body);
	sheet_done(&screen->foot);
	json_object_put(screen->opened);
	json_object_put(screen->answer);
}

static void screen_say(const char *line, void *context)
{
	struct screen *screen = context;

	snprintf(screen->message, sizeof(screen->message), "%s", line);
	screen->message_until = now_ns() + MESSAGE_NS;
}

/* The body's line that has the row at @index; past the last row, n_lines. */
static size_t screen_line_of(const struct screen *screen, size_t index)
{
	size_t line = 0;

	while (line < screen->body.n_lines && (!screen->body.lines[line].row || index--))
		line++;
	return line;
}

static struct json_object *screen_row(const struct screen *screen, size_t index)
{
	const size_t line = screen_line_of(screen, index);

	return line < screen->body.n_lines ? screen->body.lines[line].row : NULL;
}

/* Keeps the cursor and the open details on their row when the order changes. */
static void screen_follow(struct screen *screen)
{
	size_t n = 0;

	for (size_t i = 0; i < screen->body.n_lines; i++) {
		struct json_object *row = screen->body.lines[i].row;

		if (row && json_object_get_userdata(row) == screen->chosen) {
			screen->cursor = n;
			if (screen->opened) {
				json_object_get(row);
				json_object_put(screen->opened);
				screen->opened = row;
			}
		}
		n += !!row;
	}
	screen->cursor = MIN(screen->cursor, MAX(n, 1) - 1);
}

static void screen_compose(struct screen *screen)
{
	struct sheet *sheets[] = { &screen->head, &screen->body, &screen->foot };

	for (size_t i = 0; i < ARRAY_SIZE(sheets); i++) {
		sheet_done(sheets[i]);
		sheets[i]->width = (size_t)MAX(COLS, WIDTH_MIN);
	}
	draw_summary(&screen->head, screen->answer);
	view_kinds[screen->kind].draw(&screen->body, screen->answer);
	screen_follow(screen);
	if (screen->helping || screen->opened)
		sheet_done(&screen->body);
	if (screen->helping)
		for (size_t i = 0; i < ARRAY_SIZE(help_lines); i++)
			sheet_text(&screen->body, LINE_PLAIN, "  ", "%-10s%s", help_lines[i][0],
				   help_lines[i][1]);
	else if (screen->opened)
		draw_details(&screen->body, screen->opened);

	if (now_ns() < screen->message_until)
		sheet_text(&screen->foot, LINE_STRONG, "", "%s", screen->message);
	draw_limits(&screen->foot, screen->answer);
}

static void paint_line(int y, const struct sheet_line *line, bool is_cursor)
{
	static const attr_t styles[] = { A_NORMAL, A_BOLD, A_UNDERLINE };

	attrset(is_cursor ? A_REVERSE : styles[line->style]);
	move(y, 0);
	clrtoeol();
	addstr(line->text);
	attrset(A_NORMAL);
}

static void paint_tabs(const struct screen *screen)
{
	move(0, 0);
	for (enum report_kind kind = 0; kind < REPORT_KIND_COUNT; kind++) {
		attrset(kind == screen->kind ? A_REVERSE : A_NORMAL);
		if (kind == screen->kind)
			printw("[%d %s]", kind + 1, view_kinds[kind].name);
		else
			printw(COLS < TABS_WIDTH ? " %d %.3s " : " %d %s ", kind + 1,
			       view_kinds[kind].name);
	}
	attrset(A_NORMAL);
	printw("  by %s%s%s", sort_names[screen->run->query.sort], screen->held ? ", held" : "",
	       screen->ended ? ", ended" : "");
}

static void screen_scroll(struct screen *screen, size_t room)
{
	const size_t n = screen->body.n_lines, line = screen_line_of(screen, screen->cursor);

	if (line < n) {
		/* The lines after a row may belong to it, and those before the first are titles. */
		const size_t next = screen_line_of(screen, screen->cursor + 1);

		screen->scroll = MAX(screen->scroll, next - MIN(next, room));
		screen->scroll = MIN(screen->scroll, screen->cursor || line >= room ? line : 0);
	}
	screen->scroll = MIN(screen->scroll, n - MIN(n, room));
}

static void screen_paint(struct screen *screen)
{
	const size_t height = (size_t)MAX(LINES - 2, 0);
	const size_t head = MIN(screen->head.n_lines, height / 3);
	const size_t foot = MIN(screen->foot.n_lines, height / 3);
	const size_t room = height - head - foot - (height > 2);
	const size_t cursor = screen_line_of(screen, screen->cursor);

	screen_scroll(screen, room);
	erase();
	paint_tabs(screen);
	for (size_t i = 0; i < head; i++)
		paint_line((int)(1 + i), &screen->head.lines[i], false);
	for (size_t i = 0, at = screen->scroll; i < room && at < screen->body.n_lines; i++, at++)
		paint_line((int)(2 + head + i), &screen->body.lines[at], at == cursor);
	for (size_t i = 0; i < foot; i++)
		paint_line((int)(1 + height - foot + i), &screen->foot.lines[i], false);
	attrset(A_REVERSE);
	mvaddnstr(LINES - 1, 0,
		  " 1-8 view  s sort  Enter details  Esc back  +/- period  z zero  ? help  q quit ",
		  COLS);
	attrset(A_NORMAL);
	refresh();
}

static void screen_update(struct screen *screen, bool due)
{
	if (screen->stale || (due && !screen->held)) {
		struct report_query query = screen->run->query;

		if (screen->run->kind == REPORT_KIND_COUNT)
			screen->kind = report_best_kind(screen->run->report);
		if (!screen->run->limited)
			query.rows = screen->kind == REPORT_PAGES ? PAGES_ROWS_MAX : ROWS_MAX;
		query.details = DETAILS_MAX;
		json_object_put(screen->answer);
		screen->answer = report_to_json(screen->run->report, screen->kind, &query);
		screen->stale = false;
	}
	screen_compose(screen);
	screen_paint(screen);
}

static void screen_close_row(struct screen *screen)
{
	json_object_put(STEAL(screen->opened));
	screen->helping = false;
	screen->scroll = 0;
}

/* Starts at the top of a new answer. */
static void screen_reset(struct screen *screen)
{
	screen_close_row(screen);
	screen->cursor = 0;
	screen->chosen = NULL;
	screen->stale = true;
}

static void screen_switch(struct screen *screen, int kind)
{
	screen->kind = (enum report_kind)((kind + REPORT_KIND_COUNT) % REPORT_KIND_COUNT);
	screen->run->kind = screen->kind;
	if (!(view_kinds[screen->kind].sorts & BIT(screen->run->query.sort)))
		screen->run->query.sort = SORT_COST;
	screen_reset(screen);
}

static void screen_sort(struct screen *screen)
{
	enum report_sort *sort = &screen->run->query.sort;

	do
		*sort = (*sort + 1) % SORT_COUNT;
	while (!(view_kinds[screen->kind].sorts & BIT(*sort)));
	screen_reset(screen);
}

static void screen_move(struct screen *screen, long steps)
{
	size_t *place = screen->opened || screen->helping ? &screen->scroll : &screen->cursor;
	struct json_object *row;

	*place = (size_t)MAX((long)*place + steps, 0);
	if (place == &screen->scroll)
		return;
	row = screen_row(screen, screen->cursor);
	screen->chosen = row ? json_object_get_userdata(row) : NULL;
}

static void screen_open_row(struct screen *screen)
{
	struct json_object *row = screen_row(screen, screen->cursor);

	if (!row)
		return;
	screen->opened = json_object_get(row);
	screen->chosen = json_object_get_userdata(row);
	screen->run->kind = screen->kind;
	screen->scroll = 0;
}

static void screen_change_period(struct screen *screen, bool longer)
{
	CLEANUP(spec_done) struct spec change = { 0 };
	bool is_frequency = false;
	uint64_t rate = report_rate(screen->run->report, &is_frequency);
	struct error err;
	char number[24];

	if (screen->run->stage.pipeline->reader || screen->ended || !rate) {
		diag("there is no period to change: nothing is being sampled by one");
		return;
	}
	rate = longer != is_frequency ? MIN(rate, INT64_MAX / 2) * 2 : MAX(rate / 2, 1);
	snprintf(number, sizeof(number), "%" PRIu64, rate);
	if (spec_set(&change, is_frequency ? SPEC_FREQUENCY : SPEC_PERIOD, number, &err) < 0 ||
	    input_set(screen->run->input, &change, &err) < 0)
		diag("%s", err.message);
	else
		diag("asked for a %s of %s", is_frequency ? "frequency" : "period", number);
}

/* Returns whether @key was one of those that move. */
static bool screen_press_motion(struct screen *screen, int key)
{
	const struct {
		int key, letter;
		long steps;
	} motions[] = {
		{ KEY_UP, 'k', -1 },
		{ KEY_DOWN, 'j', 1 },
		{ KEY_PPAGE, CONTROL('b'), -LINES / 2 },
		{ KEY_NPAGE, CONTROL('f'), LINES / 2 },
		{ KEY_HOME, 'g', -(long)screen->body.n_lines },
		{ KEY_END, 'G', (long)screen->body.n_lines },
	};

	for (size_t i = 0; i < ARRAY_SIZE(motions); i++)
		if (key == motions[i].key || key == motions[i].letter) {
			screen_move(screen, motions[i].steps);
			return true;
		}
	return false;
}

static void screen_press(struct screen *screen, int key)
{
	if (screen_press_motion(screen, key))
		return;
	switch (key) {
	case '1' ... '0' + REPORT_KIND_COUNT:
		screen_switch(screen, key - '1');
		break;
	case '\t':
	case KEY_RIGHT:
		screen_switch(screen, (int)screen->kind + 1);
		break;
	case KEY_BTAB:
	case KEY_LEFT:
		screen_switch(screen, (int)screen->kind - 1);
		break;
	case '\n':
	case KEY_ENTER:
		screen_open_row(screen);
		break;
	case ESCAPE:
	case KEY_BACKSPACE:
		screen_close_row(screen);
		break;
	case 's':
		screen_sort(screen);
		break;
	case 'l':
		screen->run->query.by_line = !screen->run->query.by_line;
		screen_switch(screen, REPORT_CODE);
		break;
	case 'b':
		screen->run->query.by = (screen->run->query.by + 1) % GROUP_COUNT;
		screen_switch(screen, REPORT_PROCESSES);
		break;
	case '+':
	case '=':
	case '-':
		screen_change_period(screen, key != '-');
		break;
	case 'z':
		report_clear(screen->run->report);
		screen_reset(screen);
		break;
	case ' ':
		screen->held = !screen->held;
		break;
	case '?':
	case 'h':
		screen->helping = !screen->helping;
		break;
	case CONTROL('l'):
		clearok(curscr, true);
		break;
	case 'q':
		screen->leaving = true;
		break;
	default:
		break;
	}
}

/* Paints if that is due, and takes keys. Gives -ECANCELED when the user leaves. */
static int screen_poll(struct input_stage *stage, struct error *err)
{
	struct screen *screen = container_of(stage, struct report_run, stage)->screen;
	int key;

	if (screen->stale || now_ns() >= stage->due) {
		screen_update(screen, !screen->ended);
		stage->due = now_ns() + screen->run->interval;
	}
	screen->leaving =
		interrupt.requested || (screen->keys.revents & (POLLHUP | POLLERR | POLLNVAL));
	/* A new size of the window comes as a signal, and then as a key. */
	while (!screen->leaving && (key = getch()) != ERR) {
		screen_press(screen, key);
		screen_update(screen, false);
	}
	return screen->leaving ? -ECANCELED : 0;
}

/* After the end of the input, the report stays until the user leaves. */
static int screen_linger(struct screen *screen, struct error *err)
{
	struct input_stage *stage = &screen->run->stage;
	struct pollfd fds[] = { screen->keys, { interrupt.fd, POLLIN } };
	int r;

	screen->ended = screen->stale = true;
	while ((r = screen_poll(stage, err)) >= 0) {
		poll(fds, ARRAY_SIZE(fds), MIN(ms_until(stage->due), 1000));
		screen->keys = fds[0];
	}
	return r;
}

static int screen_open(struct screen *screen, struct error *err)
{
	/* newterm() would tell too, but leaks when it fails. */
	if (tgetent(NULL, getenv("TERM") ?: "") != 1)
		return -ENOTTY;
	setlocale(LC_CTYPE, "");
	/* Before ncurses, which would otherwise install its own handlers. */
	if (interrupt_catch(err) < 0)
		return -EIO;
	if (!isatty(STDIN_FILENO))
		screen->keyboard = fopen("/dev/tty", "re");
	if (isatty(STDIN_FILENO) || screen->keyboard)
		screen->terminal = newterm(NULL, stdout, screen->keyboard ?: stdin);
	if (!screen->terminal)
		return -ENOTTY;

	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(ESCAPE_DELAY_MS);
	diag_divert(screen_say, screen);
	return 0;
}

int screen_run(struct report_run *run, struct error *err)
{
	CLEANUP(screen_done)
	struct screen screen = { .run = run, .kind = run->kind, .stale = true };
	int r = screen_open(&screen, err);

	if (r < 0)
		return r;
	screen.keys = (struct pollfd){ fileno(screen.keyboard ?: stdin), POLLIN };
	run->screen = &screen;
	run->stage.poll = screen_poll;
	run->stage.wake = &screen.keys;
	r = input_run(run->input, err) ?: screen_linger(&screen, err);
	return r == -ECANCELED ? 0 : r;
}
