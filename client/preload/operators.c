// SPDX-License-Identifier: MIT
/*
 * C++'s new and delete. Those of the standard libraries call malloc and free, and are only passed
 * on. jemalloc and tcmalloc have their own, which are logged here.
 *
 * Every variant takes at most three words, so one signature passes them all on.
 */
#include "preload/private.h"

/* X(symbol, whether its second argument is an alignment) */
#define NEWS(X, prefix)                   \
	X(prefix##m, false)               \
	X(prefix##mRKSt9nothrow_t, false) \
	X(prefix##mSt11align_val_t, true) \
	X(prefix##mSt11align_val_tRKSt9nothrow_t, true)
#define DELETES(X, prefix)                  \
	X(prefix##Pv, false)                \
	X(prefix##Pvm, false)               \
	X(prefix##PvRKSt9nothrow_t, false)  \
	X(prefix##PvSt11align_val_t, true)  \
	X(prefix##PvmSt11align_val_t, true) \
	X(prefix##PvSt11align_val_tRKSt9nothrow_t, true)
#define ALL_NEWS(X) NEWS(X, _Znw) NEWS(X, _Zna)
#define ALL_DELETES(X) DELETES(X, _Zdl) DELETES(X, _Zda)

struct next_operator {
	void *(*call)(uintptr_t first, uintptr_t second, uintptr_t third);
	bool logged;
};

#define X(name, aligned) static struct next_operator next##name;
ALL_NEWS(X)
ALL_DELETES(X)
#undef X

static void find_next(struct next_operator *next, const char *name)
{
	next->call = dlsym(RTLD_NEXT, name);
	next->logged = next->call && hooks_is_allocator(next->call);
}

void operators_start(void)
{
	if (dlsym(RTLD_NEXT, "_Znwm")) {
#define X(name, aligned) find_next(&next##name, #name);
		ALL_NEWS(X)
		ALL_DELETES(X)
#undef X
	}
	/* The program must not find the error of a failed lookup. The second call frees it. */
	dlerror();
	dlerror();
}

/*
 * For a C program that loads C++ later, out of RTLD_NEXT's sight. This does what the standard
 * library would. Without memory it calls the caller's own, which runs the new-handler or throws.
 */
static NOINLINE void *new_without_next(const char *name, bool aligned, void *caller, size_t size,
				       uintptr_t second, uintptr_t third)
{
	static void *library;
	void *object = aligned ? aligned_alloc(second, size ?: 1) : malloc(size ?: 1);
	struct next_operator own = { 0 };
	Dl_info info, ours;

	if (object)
		return object;
	/* One variant jumps to another, whose caller is then this function. */
	if (dladdr(caller, &info) && dladdr(&library, &ours) && info.dli_fbase != ours.dli_fbase)
		library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
	own.call = library ? dlsym(library, name) : NULL;
	if (!own.call)
		abort();
	return own.call(size, second, third);
}

#define X(name, aligned)                                                                           \
	EXPORT void *name(size_t size, uintptr_t second, uintptr_t third);                         \
	void *name(size_t size, uintptr_t second, uintptr_t third)                                 \
	{                                                                                          \
		if (unlikely(!next##name.call) && (!hooks_start() || !next##name.call))            \
			return new_without_next(#name, aligned, __builtin_return_address(0), size, \
						second, third);                                    \
		if (!next##name.logged)                                                            \
			return next##name.call(size, second, third);                               \
		return writer_allocated(next##name.call(size, second, third), size, CALLER);       \
	}
ALL_NEWS(X)
#undef X

#define X(name, aligned)                                                   \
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
