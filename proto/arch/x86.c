/* SPDX-License-Identifier: MIT */
#include "arch/arch.h"

#include <sys/ptrace.h>
#include <sys/user.h>

#define CODE_SEGMENT_32 0x23

#define XMM(n) [REG_XMM0 + 2 * (n)] = "xmm" #n

const char *const reg_names[64] = {
	"ax",	"bx",	"cx",	"dx",	"si",	 "di",	  "bp",	   "sp",    "ip",    "flags",
	"cs",	"ss",	"ds",	"es",	"fs",	 "gs",	  "r8",	   "r9",    "r10",   "r11",
	"r12",	"r13",	"r14",	"r15",	XMM(0),	 XMM(1),  XMM(2),  XMM(3),  XMM(4),  XMM(5),
	XMM(6), XMM(7), XMM(8), XMM(9), XMM(10), XMM(11), XMM(12), XMM(13), XMM(14), XMM(15),
};

#if ARCH_IS_X86
int arch_word_size(pid_t tid)
{
	struct user_regs_struct regs;

	if (ptrace(PTRACE_GETREGS, tid, 0, &regs) < 0)
		return -errno;
	return regs.cs == CODE_SEGMENT_32 ? 4 : 8;
}

int arch_rewind_trap(pid_t tid, uint64_t address)
{
	struct user_regs_struct regs;

	if (ptrace(PTRACE_GETREGS, tid, 0, &regs) < 0)
		return -errno;
	if (regs.rip != address + 1)
		return 0;
	regs.rip = address;
	return ptrace(PTRACE_SETREGS, tid, 0, &regs) < 0 ? -errno : 1;
}
#else
int arch_word_size(pid_t tid)
{
	return -(errno = EOPNOTSUPP);
}

int arch_rewind_trap(pid_t tid, uint64_t address)
{
	return -(errno = EOPNOTSUPP);
}
#endif
