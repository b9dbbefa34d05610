// SPDX-License-Identifier: MIT
/* Many ways of reaching a member in C++. Each function that begins with way_ is one. */
#include <array>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "arena.h"

constexpr long N = 24;
volatile long sink;

/* What operator new has handed out. */
struct block {
	void *address;
	size_t size;
} blocks[1024];
size_t n_blocks;

void *operator new(size_t size)
{
	blocks[n_blocks] = { arena_alloc(size, 16), size };
	return blocks[n_blocks++].address;
}

void operator delete(void *) noexcept
{
}

void operator delete(void *, size_t) noexcept
{
}

namespace shop
{
struct order {
	long id;
	double price;
	int quantity;
};

struct counted {
	std::atomic<long> references;
};

class named
{
      public:
	virtual long weight() const = 0;
	long tag = 1;
};

class product : public named, public counted
{
      public:
	long weight() const override;
	long grams = 2;
	std::array<int, 6> stock{};
};

template <typename T> struct holder {
	long version;
	T *held;
};

struct shared_base {
	long common = 1;
};

struct account : virtual shared_base {
	long balance = 2;
	std::string owner = "someone";
	std::optional<order> pending = order{};
};

struct ledger {
	struct entry {
		int debit, credit;
	};
	long total;
	std::vector<entry> entries;
	std::unique_ptr<order> last;
};

WAY long product::weight() const
{
	return grams + tag;
}
} // namespace shop

using namespace shop;

WAY void way_reference(order &each)
{
	each.price += each.quantity;
}

WAY long way_base(product *each)
{
	return each->tag + each->references.fetch_add(1);
}

WAY long way_second_base(counted *base)
{
	product *each = static_cast<product *>(base);

	return each->grams;
}

WAY long way_virtual(const named &each)
{
	return each.weight() + 1;
}

WAY long way_std_array(const product &each, size_t i)
{
	return each.stock[i % 6];
}

WAY long way_template(const holder<order> *each)
{
	return each->version + each->held->id;
}

WAY double way_vector(const std::vector<order> &orders)
{
	double sum = 0;

	for (const order &each : orders)
		sum += each.price * each.quantity;
	return sum;
}

WAY long way_vector_index(const std::vector<order> &orders, size_t i)
{
	return orders[i].id + orders.back().quantity;
}

WAY long way_vector_member(ledger &book, size_t i)
{
	return book.total += book.entries[i].credit;
}

WAY long way_unique_ptr(const ledger &book)
{
	return book.last->quantity;
}

WAY long way_pointers(const std::vector<std::unique_ptr<order>> &orders)
{
	long sum = 0;

	for (const auto &each : orders)
		sum += each->id;
	return sum;
}

WAY long way_shared_ptr(const std::shared_ptr<order> &each)
{
	return each->id;
}

WAY long way_list(const std::list<order> &orders)
{
	long sum = 0;

	for (const order &each : orders)
		sum += each.quantity;
	return sum;
}

WAY long way_deque(const std::deque<order> &orders, size_t i)
{
	return orders[i].quantity;
}

WAY long way_map(const std::map<long, order> &orders, long key)
{
	auto found = orders.find(key);

	return found == orders.end() ? 0 : found->second.quantity;
}

WAY long way_unordered_map(const std::unordered_map<long, order> &orders, long key)
{
	auto found = orders.find(key);

	return found == orders.end() ? 0 : found->second.quantity;
}

WAY long way_lambda(std::vector<order> &orders, size_t i)
{
	auto add = [&](long more) WAY { return orders[i].id += more; };

	return add(sink);
}

WAY long way_virtual_base(const account &each)
{
	const shared_base &base = each;

	return each.balance + base.common;
}

WAY long way_string_and_optional(const account &each)
{
	return each.owner.size() + (each.pending ? each.pending->quantity : 0);
}

WAY void check(long i)
{
	if (i == 3)
		throw i;
}

WAY long way_exception(const ledger &book, long i)
{
	try {
		check(i);
	} catch (long) {
		return book.last->id;
	}
	return book.total;
}

static void log_order(const order *each)
{
	LOG("struct shop::order", each, id);
	LOG("struct shop::order", each, price);
	LOG("struct shop::order", each, quantity);
}

static product *product_new()
{
	product *each = new product;

	arena_log(each, sizeof(void *), "class shop::product", "_vptr?named", 0);
	arena_log(each, sizeof(void *), "class shop::named", "_vptr?named", 0);
	LOG("class shop::product", each, tag);
	LOG("class shop::product", each, grams);
	LOG_AS("class shop::product", each->references, "references.*", 0);
	for (size_t i = 0; i < each->stock.size(); i++)
		LOG_AS("class shop::product", each->stock[i], "stock._M_elems[#]", i);
	return each;
}

static account *account_new()
{
	account *each = new account;

	arena_log(each, sizeof(void *), "struct shop::account", "_vptr?account", 0);
	LOG("struct shop::account", each, balance);
	LOG("struct shop::shared_base", each, common);
	LOG_AS("struct shop::account", each->owner, "owner.*", 0);
	LOG_AS("struct shop::account", each->pending, "pending.*", 0);
	log_order(&*each->pending);
	return each;
}

static ledger *ledger_new()
{
	ledger *book = new ledger{ 0, std::vector<ledger::entry>(N), std::make_unique<order>() };

	LOG("struct shop::ledger", book, total);
	LOG_AS("struct shop::ledger", book->entries, "entries.*_M_start", 0);
	LOG_AS("struct shop::ledger", book->last, "last.*", 0);
	log_order(book->last.get());
	for (auto &each : book->entries)
		LOG("struct shop::ledger::entry", &each, credit);
	return book;
}

/* The links of a node come before its element. */
static void log_links(const void *element, std::initializer_list<const char *> names,
		      const char *type)
{
	auto at = static_cast<void *const *>(element) - names.size();

	for (const char *name : names)
		arena_log(at++, sizeof(*at), type, name, 0);
}

static void log_pair(const std::pair<const long, order> &pair)
{
	LOG_AS("struct std::*", pair.first, "*first", 0);
	LOG_AS("long*", pair.first, "", 0);
	log_order(&pair.second);
}

/* Logs one of the last blocks that were allocated as an array of pointers. */
static void log_pointers(const char *type, size_t back = 1)
{
	arena_log(blocks[n_blocks - back].address, blocks[n_blocks - back].size, type, "", 0);
}

int main()
{
	std::unordered_map<long, order> table(2 * N);
	log_pointers("struct std::__detail::_Hash_node_base \\*");
	std::deque<order> queue(N);
	log_pointers("struct shop::order \\*", 3);
	std::vector<std::unique_ptr<order>> pointers(N);
	std::shared_ptr<order> shared = std::make_shared<order>();
	std::vector<order> vector(N);
	std::map<long, order> map;
	std::list<order> list(N);
	auto *held = new holder<order>{ 1, shared.get() };
	product *item = product_new();
	ledger *book = ledger_new();
	account *client = account_new();

	LOG("struct shop::holder<shop::order>", held, version);
	LOG("struct shop::holder<shop::order>", held, held);
	log_order(shared.get());
	for (long i = 0; i < N; i++) {
		pointers[i] = std::make_unique<order>();
		LOG_AS("* std::*uniq*<shop::order*", pointers[i], "*_M_head_impl", 0);
		log_order(pointers[i].get());
		log_order(&vector[i]);
		log_order(&queue[i]);
		map[i], table[i];
	}
	for (const order &each : list) {
		log_order(&each);
		log_links(&each, { "_M_next", "_M_prev" }, "struct std::*_List_node*");
	}
	for (const auto &pair : map) {
		log_pair(pair);
		log_links(&pair, { "_M_left", "_M_right" }, "struct std::_Rb_tree_node*");
	}
	for (const auto &pair : table) {
		log_pair(pair);
		log_links(&pair, { "_M_nxt" }, "struct std::__detail::_Hash_node*");
	}

	arena_trace(1);
	sink = (long)way_vector(vector) + way_pointers(pointers) + way_list(list);
	for (long i = 0; i < N; i++) {
		way_reference(vector[i]);
		sink = way_virtual_base(*client) + way_string_and_optional(*client) +
		       way_exception(*book, i);
		sink = way_base(item) + way_second_base(item) + way_virtual(*item) +
		       way_std_array(*item, i) + way_template(held) + way_vector_index(vector, i) +
		       way_vector_member(*book, i) + way_unique_ptr(*book) +
		       way_shared_ptr(shared) + way_deque(queue, i) + way_lambda(vector, i) +
		       way_unordered_map(table, i) + (i % 4 ? 0 : way_map(map, i));
	}
	arena_trace(0);
	std::exit(0);
}
