// SPDX-License-Identifier: MIT
/*
 * stepper OUTPUT PERIOD COMMAND...: samples the accesses of a program without a PMU. After each
 * PERIOD microseconds that the command runs in user mode, it is stepped through some instructions.
 * The output is "IP ADDRESS WORDS" lines, and then /proc/PID/maps. WORDS are the memory around the
 * address, from 16 words before its own to 2 after.
 */
#define _GNU_SOURCE 1
#include <Zydis/Zydis.h>
#include <err.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define STOPS_MAX 3000
#define STEPS_PER_STOP 60

static pid_t child;
static unsigned long long last_ip;

/* False once the child is about to exit. */
static int resume(enum __ptrace_request how)
{
	int status;

	ptrace(how, child, 0, 0);
	return waitpid(child, &status, 0) == child && WIFSTOPPED(status) && !(status >> 16);
}

static unsigned long long value_of(const struct user_regs_struct *r, ZydisRegister reg)
{
	const unsigned long long values[] = { r->rax, r->rcx, r->rdx, r->rbx, r->rsp, r->rbp,
					      r->rsi, r->rdi, r->r8,  r->r9,  r->r10, r->r11,
					      r->r12, r->r13, r->r14, r->r15 };

	return reg >= ZYDIS_REGISTER_RAX && reg <= ZYDIS_REGISTER_R15
		       ? values[reg - ZYDIS_REGISTER_RAX]
		       : 0;
}

static void print_line(FILE *out, unsigned long long ip, unsigned long long address)
{
	unsigned long words[19] = { 0 };
	const struct iovec around = { (long *)(address & -8ULL) - 16, sizeof(words) };

	process_vm_readv(child, &(struct iovec){ words, sizeof(words) }, 1, &around, 1, 0);
	fprintf(out, "%llx %llx ", ip, address);
	for (int i = 0; i < 19; i++)
		fprintf(out, "%lx%c", words[i], i < 18 ? ',' : '\n');
}

static void print_access(FILE *out)
{
	ZydisDisassembledInstruction at;
	struct user_regs_struct r;
	long code[2];

	/* Each round of a repeated instruction is a step, but they count as one access. */
	ptrace(PTRACE_GETREGS, child, 0, &r);
	if (r.rip == last_ip)
		return;
	last_ip = r.rip;
	for (int i = 0; i < 2; i++)
		code[i] = ptrace(PTRACE_PEEKTEXT, child, r.rip + i * sizeof(long), 0);
	if (ZYAN_FAILED(ZydisDisassembleIntel(ZYDIS_MACHINE_MODE_LONG_64, r.rip, code, sizeof(code),
					      &at)) ||
	    at.info.mnemonic == ZYDIS_MNEMONIC_NOP)
		return;

	for (int i = 0; i < at.info.operand_count; i++) {
		const ZydisDecodedOperandMem *mem = &at.operands[i].mem;

		if (at.operands[i].type != ZYDIS_OPERAND_TYPE_MEMORY ||
		    mem->type != ZYDIS_MEMOP_TYPE_MEM)
			continue;
		print_line(out, r.rip,
			   (mem->base == ZYDIS_REGISTER_RIP ? r.rip + at.info.length
							    : value_of(&r, mem->base)) +
				   value_of(&r, mem->index) * mem->scale + mem->disp.value +
				   (mem->segment == ZYDIS_REGISTER_FS ? r.fs_base : 0));
		return;
	}
}

static void copy_maps(FILE *out)
{
	char line[4200];
	FILE *maps;

	snprintf(line, sizeof(line), "/proc/%d/maps", child);
	maps = fopen(line, "r");
	while (maps && fgets(line, sizeof(line), maps))
		fputs(line, out);
	if (maps)
		fclose(maps);
}

/* The signal stops the child, which never gets it. The load on the machine has no part in when. */
static void stop_every(unsigned long long ns)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = sizeof(attr),
					.config = PERF_COUNT_SW_TASK_CLOCK,
					.sample_period = ns,
					.exclude_kernel = 1 };
	int fd = syscall(SYS_perf_event_open, &attr, child, -1, -1, 0);

	if (fd < 0 || fcntl(fd, F_SETOWN, child) < 0 || fcntl(fd, F_SETFL, O_ASYNC) < 0)
		err(1, "cannot time the command");
}

int main(int argc, char **argv)
{
	FILE *out = argc > 3 ? fopen(argv[1], "we") : NULL;
	int running = 1;

	if (!out)
		return 2;
	child = fork();
	if (!child) {
		ptrace(PTRACE_TRACEME, 0, 0, 0);
		execvp(argv[3], argv + 3);
		_exit(127);
	}
	waitpid(child, NULL, 0);
	ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACEEXIT | PTRACE_O_EXITKILL);
	stop_every(strtoull(argv[2], NULL, 10) * 1000);

	for (int n = 0; running && n < STOPS_MAX && resume(PTRACE_CONT); n++)
		for (int step = 0; running && step < STEPS_PER_STOP; step++) {
			print_access(out);
			running = resume(PTRACE_SINGLESTEP);
		}
	copy_maps(out);
	return fclose(out) != 0;
}
