// SPDX-License-Identifier: MIT
// Three containers that take 4,000, 2,000 and 1,000 pages.
#include <sys/prctl.h>

#include <array>
#include <list>
#include <map>
#include <vector>

int main()
{
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	// With malloc's header, each node takes 128 bytes.
	auto &map = *new std::map<long, std::array<char, 80>>;
	auto &list = *new std::list<std::array<char, 104>>;
	std::vector<char> vector(4000 * 4096); // the vector

	for (long i = 0; i < 2000 * 32; i++)
		map[i][0] = 1; // the map
	for (long i = 0; i < 1000 * 32; i++)
		list.emplace_back(); // the list
	return vector[map.size()];
}
