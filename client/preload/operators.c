// SPDX-License-Identifier: MIT
/*
 * C++'s new and delete. Those of the standard libraries call malloc and free, and are only passed
 * on. jemalloc and tcmalloc have their own, which are logged here.
 *
 * Every variant takes at most three words, so one signature passes them all on.
 */
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "preload/private.h"

#define NEWS(X, prefix)             \
	X(prefix##m)                \
	X(prefix##mRKSt9nothrow_t)  \
	X(prefix##mSt11align_val_t) \
	X(prefix##mSt11align_val_tRKSt9nothrow_t)
#define DELETES(X, prefix)            \
	X(prefix##Pv)                 \
	X(prefix##Pvm)                \
	X(prefix##PvRKSt9nothrow_t)   \
	X(prefix##PvSt11align_val_t)  \
	X(prefix##PvmSt11align_val_t) \
	X(prefix##PvSt11align_val_tRKSt9nothrow_t)
#define ALL_NEWS(X) NEWS(X, _Znw) NEWS(X, _Zna)
#define ALL_DELETES(X) DELETES(X, _Zdl) DELETES(X, _Zda)

struct next_operator {
	void *(*call)(uintptr_t first, uintptr_t second, uintptr_t third);
	bool logged;
};

#define X(name) static struct next_operator next##name;
ALL_NEWS(X)
ALL_DELETES(X)
#undef X

/*
 * A C program has no operators. C++ that it loads later must get its own or its standard library's,
 * which RTLD_NEXT cannot see, so ours are withdrawn: the dynamic linker skips a symbol of value 0.
 */
static void withdraw(void *function)
{
	const uintptr_t page_size = (uintptr_t)getpagesize();
	ElfW(Sym) *symbol = NULL;
	Dl_info info;
	void *page;

	if (!dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
		return;
	page = (void *)((uintptr_t)&symbol->st_value & -page_size);
	if (syscall(SYS_mprotect, page, page_size, PROT_READ | PROT_WRITE))
		return;
	symbol->st_value = 0;
	syscall(SYS_mprotect, page, page_size, PROT_READ);
}

static void find_next(struct next_operator *next, const char *name, void *own)
{
	next->call = dlsym(RTLD_NEXT, name);
	next->logged = next->call && hooks_is_allocator(next->call);
	if (!next->call)
		withdraw(own);
}

#define X(name)                                                                         \
	EXPORT void *name(size_t size, uintptr_t second, uintptr_t third);              \
	void *name(size_t size, uintptr_t second, uintptr_t third)                      \
	{                                                                               \
		if (unlikely(!next##name.call) && (!hooks_start() || !next##name.call)) \
			return malloc(size);                                            \
		if (!next##name.logged)                                                 \
			return next##name.call(size, second, third);                    \
		return LOGGED(next##name.call(size, second, third), size);              \
	}
ALL_NEWS(X)
#undef X

#define X(name)                                                            \
	EXPORT void name(void *object, uintptr_t second, uintptr_t third); \
	void name(void *object, uintptr_t second, uintptr_t third)         \
	{                                                                  \
		if (next##name.logged)                                     \
			writer_freeing(object);                            \
		if (next##name.call)                                       \
			next##name.call((uintptr_t)object, second, third); \
		else                                                       \
			free(object);                                      \
	}
ALL_DELETES(X)
#undef X

void operators_start(void)
{
#define X(name) find_next(&next##name, #name, name);
	ALL_NEWS(X)
	ALL_DELETES(X)
#undef X
	/*
	 * A lookup that succeeds clears the error of one that failed. dlerror() would take the
	 * locale's lock, which the caller of the first malloc may hold.
	 */
	(void)dlsym(RTLD_NEXT, "malloc");
}
