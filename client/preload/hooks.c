// SPDX-License-Identifier: MIT
/*
 * malloc's family. Each calls the definition that the program would have used without this library,
 * be it glibc's, jemalloc's or tcmalloc's.
 */
#include <link.h>
#include <malloc.h>

#include "preload/unwind.h"

#define HOOKS(X)          \
	X(malloc)         \
	X(free)           \
	X(calloc)         \
	X(realloc)        \
	X(posix_memalign) \
	X(aligned_alloc)  \
	X(memalign)       \
	X(valloc)         \
	X(pvalloc)        \
	X(dlclose)

static struct {
#define X(name) __typeof__(name) *name;
	HOOKS(X)
#undef X
} next;

static bool started;

/* The hooks' own definition is in the first object that has one, unless the program has its own. */
static bool program_has_own_malloc(void)
{
	const ElfW(Sym) *symbol = NULL;
	Dl_info first, own;

	return dladdr1(dlsym(RTLD_DEFAULT, "malloc"), &first, (void **)&symbol, RTLD_DL_SYMENT) &&
	       dladdr(&next, &own) && first.dli_fbase != own.dli_fbase && symbol &&
	       symbol->st_shndx != SHN_UNDEF;
}

bool hooks_is_allocator(void *function)
{
	Dl_info its, mallocs;

	return dladdr(function, &its) && dladdr(next.malloc, &mallocs) &&
	       its.dli_fbase == mallocs.dli_fbase;
}

/*
 * Other libraries' constructors allocate before ours runs, and the dynamic linker may do so before
 * there is an environment. There is only one thread then, since making another allocates.
 */
bool hooks_start(void)
{
	static bool starting;
	const int saved = errno;

	if (started || starting)
		return next.malloc;
	starting = true;
	if (!next.malloc) {
#define X(name) next.name = dlsym(RTLD_NEXT, #name);
		HOOKS(X)
#undef X
	}
	if (environ) {
		exec_start();
		operators_start();
		writer_start(program_has_own_malloc());
		started = true;
	}
	starting = false;
	errno = saved;
	return true;
}

/* Only dlsym() could call a hook before that is known, and it copes with a failure. */
#define READY(name) (likely(started) || (hooks_start() && next.name))

EXPORT void *malloc(size_t size)
{
	return READY(malloc) ? LOGGED(next.malloc(size), size) : NULL;
}

EXPORT void free(void *object)
{
	writer_freeing(object);
	if (READY(free))
		next.free(object);
}

EXPORT void *calloc(size_t n, size_t size)
{
	return READY(calloc) ? LOGGED(next.calloc(n, size), n * size) : NULL;
}

/* If it fails, the old object lives on without a site. */
EXPORT void *realloc(void *object, size_t size)
{
	writer_freeing(object);
	return READY(realloc) ? LOGGED(next.realloc(object, size), size) : NULL;
}

EXPORT int posix_memalign(void **ret, size_t alignment, size_t size)
{
	int r = ENOMEM;

	if (READY(posix_memalign))
		LOGGED((r = next.posix_memalign(ret, alignment, size)) ? NULL : *ret, size);
	return r;
}

#define ALIGNED(name, parameters, ...)                                            \
	EXPORT void *name parameters                                              \
	{                                                                         \
		return READY(name) ? LOGGED(next.name(__VA_ARGS__), size) : NULL; \
	}

ALIGNED(aligned_alloc, (size_t alignment, size_t size), alignment, size)
ALIGNED(memalign, (size_t alignment, size_t size), alignment, size)
ALIGNED(valloc, (size_t size), size)
ALIGNED(pvalloc, (size_t size), size)

EXPORT int dlclose(void *handle)
{
	const int r = READY(dlclose) ? next.dlclose(handle) : -1;

	unwind_forget();
	return r;
}

/* AddressSanitizer's library would otherwise end a program in which it is not loaded first. */
EXPORT const char *asan_default_options(void) __asm__("__asan_default_options");
const char *asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
