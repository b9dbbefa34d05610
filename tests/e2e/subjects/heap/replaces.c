// SPDX-License-Identifier: MIT
/* Loads the library argv[1], which is this file too, where the data file argv[2] has just been. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (1 << 20)

void *volatile kept;

void allocate(void);

void allocate(void)
{
	kept = malloc(100);
}

int main(int argc, char **argv)
{
	for (int i = 0; i < 5; i++) {
		void *data = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, open(argv[2], O_RDONLY), 0);
		void *rest[64], *library;

		/* These fill the smaller gaps that the library could take. */
		for (int k = 0; k < 64; k++)
			rest[k] = mmap(NULL, 16384, PROT_READ, MAP_PRIVATE, open(argv[2], O_RDONLY),
				       0);
		usleep(30000);
		munmap(data, SIZE);
		for (int k = 0; k < 64; k++)
			munmap(rest[k], 16384);
		library = dlopen(argv[1], RTLD_NOW);
		((void (*)(void))dlsym(library, "allocate"))();
		usleep(30000);
		dlclose(library);
	}
	return 0;
}
