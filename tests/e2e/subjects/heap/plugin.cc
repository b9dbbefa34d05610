// SPDX-License-Identifier: MIT
// C++ that a C program loads, and that runs out of memory.
#include <new>

#include "touch.h"

#ifdef OWN_NEW
void *operator new[](size_t size)
{
	puts("the plugin's own new ran");
	return operator new(size);
}
#endif

static void give_up()
{
	puts("the new-handler ran");
	std::set_new_handler(nullptr);
}

extern "C" void run()
{
	volatile size_t too_much = SIZE_MAX / 4;
	char *object;

	TOUCH(object = new char[BIG]);
	delete[] object;
	printf("%p\n", new (std::nothrow) char[too_much]);
	std::set_new_handler(give_up);
	try {
		printf("%p\n", new char[too_much]);
	} catch (const std::bad_alloc &) {
		puts("bad_alloc was thrown");
	}
}
