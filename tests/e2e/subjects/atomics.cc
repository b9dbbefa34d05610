// SPDX-License-Identifier: MIT
/* Two threads whose writes are inlined from a system header. */
#include <atomic>
#include <thread>

alignas(64) std::atomic<long> ends[2];

static void take_turns(int me)
{
	for (long turn = 0; turn < 20; turn++) {
		while (ends[!me] < turn + me)
			std::this_thread::yield();
		ends[me]++; // the contended write
	}
}

int main()
{
	std::thread other([] { take_turns(1); });

	take_turns(0);
	other.join();
}
