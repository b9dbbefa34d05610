/* SPDX-License-Identifier: MIT */
/* Short functions that load, push and pop, so that an interrupt often comes in another one. */
#define KEPT __attribute__((noinline))

static volatile long cell;

long leaf(long n), left(long n), deep(long n), right(long n), outer(long n);

KEPT long leaf(long n)
{
	return cell + n;
}

KEPT long left(long n)
{
	return leaf(n) + cell + n;
}

KEPT long deep(long n)
{
	return cell * n + cell;
}

/* Its size is not constant, so it keeps a frame pointer. */
KEPT long right(long n)
{
	volatile char *room = __builtin_alloca(n % 64 + 1);

	*room = 1;
	return deep(n) + *room + cell;
}

KEPT long outer(long n)
{
	return left(n) + cell + right(n) + cell;
}

int main(void)
{
	for (long n = 0; n < 30000; n++)
		outer(n);
	return 0;
}
