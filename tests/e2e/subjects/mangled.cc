// SPDX-License-Identifier: MIT
// Symbols as C++ and both of Rust's schemes write them.
namespace net
{
struct Base {
	long id;
};
struct Queue : Base {
	long depth;
};
volatile Queue queue;

template <typename T> struct Ring {
	__attribute__((always_inline)) static void store(T value)
	{
		queue.depth = value;
	}
	__attribute__((noinline)) static void push(T value)
	{
		store(value);
	}
};
} // namespace net

namespace left
{
volatile int twin;
}
namespace right
{
volatile int twin;
}

void legacy() asm("_ZN4demo6worker3run17h0123456789abcdefE");
void legacy()
{
	left::twin = 1;
}
void v0() asm("_RNvNtCs1234_4demo6worker4spin");
void v0()
{
	right::twin = 1;
}

// As g++ -O2 splits a function that can throw, and tags one that returns a string.
void whole() asm("_Z5splitv");
__attribute__((noinline)) void whole()
{
	left::twin = 2;
}
void cold() asm("_Z5splitv.cold");
void cold()
{
	left::twin = 3;
}
void tagged() asm("_Z4nameB5cxx11v");
__attribute__((noinline)) void tagged()
{
	left::twin = 4;
}

void clone_part() asm("parse.isra.0");
__attribute__((noinline)) void clone_part()
{
	left::twin = 5;
}
void clone_cold() asm("parse.isra.0.cold");
void clone_cold()
{
	left::twin = 6;
}

int main(int argc, char **)
{
	clone_part();
	whole();
	tagged();
	net::Ring<int>::push(argc);
}
