# Written by sparsepath. The kernels are for $processor, and need its instruction sets.

CFLAGS ?= -O2
OPENMP ?= -fopenmp
KERNELS = $objects

spmv: main.o libspmv.a
	$$(CC) $$(LDFLAGS) $$(OPENMP) main.o libspmv.a -lm -o $$@

libspmv.a: spmv.o $$(KERNELS)
	$$(RM) $$@
	$$(AR) rcs $$@ $$^

%.o: %.c spmv.h
	$$(CC) -std=c11 -fPIC $$(CPPFLAGS) $$(CFLAGS) $$(OPENMP) -c $$< -o $$@

%.o: %.s
	$$(CC) -c $$< -o $$@
