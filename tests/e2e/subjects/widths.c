// SPDX-License-Identifier: MIT
/* Functions whose first instruction is a store of 16 bytes, and one of 8. */
#include <emmintrin.h>

void wide(volatile __m128 *to, __m128 value);
void narrow(volatile long *to, long value);

void wide(volatile __m128 *to, __m128 value)
{
	*to = value;
}

void narrow(volatile long *to, long value)
{
	*to = value;
}

int main(void)
{
	return 0;
}
