// SPDX-License-Identifier: MIT
// Every line with TOUCH allocates in another way, and must be the site of what it touches.
#include <alloca.h>
#include <malloc.h>
#include <unistd.h>

#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "touch.h"

struct big {
	char bytes[BIG];
};

struct alignas(256) aligned {
	char bytes[BIG];
};

static char text[BIG];

KEEP char *xmalloc(size_t size)
{
	return (char *)malloc(size) ?: (abort(), nullptr);
}

KEEP void *checked(size_t size)
{
	return xmalloc(size) ?: (abort(), nullptr);
}

static inline void *inlined(size_t size)
{
	return checked(size + 1);
}

// Its frame has no fixed size.
KEEP void *with_scratch(size_t size)
{
	volatile char *scratch = (char *)alloca(size / 100);

	scratch[0] = 0;
	return (char *)checked(size) + scratch[0];
}

// It knows what it allocates, so it is no wrapper.
KEEP big *big_alloc(int)
{
	big *object;

	TOUCH(object = new big);
	return object;
}

KEEP void by_malloc()
{
	void *object;
	char *printed;

	TOUCH(malloc(BIG));
	TOUCH(malloc(40 << 20));
	TOUCH(calloc(3, PAGE));
	object = malloc(16);
	TOUCH(realloc(object, BIG));
	TOUCH(reallocarray(nullptr, 3, PAGE));
	TOUCH(posix_memalign(&object, 64, BIG) ? nullptr : object);
	TOUCH(aligned_alloc(64, BIG));
	TOUCH(memalign(64, BIG));
	TOUCH(valloc(BIG));
	TOUCH(strdup(text));
	TOUCH(asprintf(&printed, "%s", text) < 0 ? nullptr : printed);
}

KEEP void by_new()
{
	TOUCH(new big);
	TOUCH(new big[2]);
	TOUCH(new (std::nothrow) big);
	TOUCH(new aligned);
	delete new aligned;
	TOUCH(new aligned[2]);
	TOUCH(std::make_unique<big>().get());
	TOUCH(std::make_shared<big>().get());
}

KEEP void by_wrappers()
{
	TOUCH(xmalloc(BIG));
	TOUCH(checked(BIG));
	TOUCH(inlined(BIG));
	TOUCH(with_scratch(BIG));
	big_alloc(getpid());
}

KEEP void by_containers()
{
	std::vector<big> vector;
	std::list<big> list;
	std::map<int, big> map;
	std::unordered_map<int, big> hashed;
	std::string string;

	TOUCH(std::vector<char>(BIG).data());
	TOUCH(&vector.emplace_back());
	TOUCH(&list.emplace_back());
	TOUCH(&map[1]);
	TOUCH(&hashed[1]);
	TOUCH(string.append(text).data());
}

int main()
{
	memset(text, 'x', sizeof(text) - 1);
	// Later rounds run once dsctl has told the library where its walks may stop.
	for (int round = 0; round < 3; round++) {
		by_malloc();
		by_new();
		by_wrappers();
		by_containers();
		usleep(150000);
	}
}
