// SPDX-License-Identifier: MIT
// Sums the prices of many orders. With a shorter NOTE, they fit in the cache.
#include <vector>

struct order {
	long id;
	char note[NOTE];
	double price;
};

__attribute__((noinline)) void add_order(std::vector<order *> &book, double price)
{
	order *added = new order;

	added->price = price;
	book.push_back(added);
}

__attribute__((noinline)) double total(const std::vector<order *> &book)
{
	double sum = 0;

	for (const order *each : book)
		sum += each->price;
	return sum;
}

int main()
{
	std::vector<order *> book;
	volatile double sum;

	for (int i = 0; i < 3000; i++)
		add_order(book, i);
	for (int round = 0; round < 50; round++) {
		book[0]->price = round;
		sum = total(book);
	}
	return sum < 0;
}
