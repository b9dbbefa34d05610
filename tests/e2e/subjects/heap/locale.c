// SPDX-License-Identifier: MIT
/* A library that makes the first malloc of a program, while libc holds the locale's lock. */
#include <locale.h>

static locale_t locale;

__attribute__((constructor)) static void load(void)
{
	locale = newlocale(LC_ALL_MASK, "C.UTF-8", 0);
}

__attribute__((destructor)) static void unload(void)
{
	freelocale(locale);
}
