// SPDX-License-Identifier: MIT
#include <signal.h>
#include <sys/eventfd.h>

#include "ui/interrupt.h"

/* timeout(1) and service managers send one request as two signals. */
#define DUPLICATE_NS NS_PER_S

static int wake_fd = -1;
static volatile sig_atomic_t requested, from_terminal;
static uint64_t requested_at; /* only the handler uses it, and it never nests */

static void on_signal(int number, siginfo_t *info, void *context)
{
	int saved = errno;

	if (!requested) {
		requested_at = now_ns();
		from_terminal = info->si_code == SI_KERNEL;
		requested = true;
		eventfd_write(wake_fd, 1);
	} else if (now_ns() - requested_at > DUPLICATE_NS) {
		signal(number, SIG_DFL);
		raise(number);
	}
	errno = saved;
}

int interrupt_catch(struct error *err)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	struct sigaction action = { .sa_sigaction = on_signal,
				    .sa_flags = SA_SIGINFO | SA_RESTART };
	struct sigaction before;

	if (wake_fd < 0)
		wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (wake_fd < 0)
		return error_set(err, -errno, REASON_FAILED, "cannot catch signals: %m");

	sigfillset(&action.sa_mask);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		sigaction(numbers[i], NULL, &before);
		/* Obey nohup, but not the ignored SIGINT that a shell gives `dsctl ... &`. */
		if (numbers[i] != SIGHUP || before.sa_handler != SIG_IGN)
			sigaction(numbers[i], &action, NULL);
	}
	return 0;
}

int interrupt_fd(void)
{
	return wake_fd;
}

bool interrupt_requested(void)
{
	return requested;
}

bool interrupt_from_terminal(void)
{
	return from_terminal;
}
