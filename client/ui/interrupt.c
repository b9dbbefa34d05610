// SPDX-License-Identifier: MIT
#include <sys/eventfd.h>

#include "ui/interrupt.h"

/* timeout(1) and service managers send one request as two signals. */
#define DUPLICATE_NS NS_PER_S

struct interrupt interrupt = { -1 };
static uint64_t requested_at; /* only the handler uses it, and it never nests */

static void on_signal(int number, siginfo_t *info, void *context)
{
	int saved = errno;

	if (!interrupt.requested) {
		requested_at = now_ns();
		interrupt.from_terminal = info->si_code == SI_KERNEL;
		interrupt.requested = true;
		eventfd_write(interrupt.fd, 1);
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

	if (interrupt.fd < 0)
		interrupt.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (interrupt.fd < 0)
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
