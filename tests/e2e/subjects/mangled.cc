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

int main(int argc, char **)
{
	net::Ring<int>::push(argc);
}
