/* Runs the kernels of the .s files on OpenMP's threads. Written by sparsepath.
 *
 * A product is a list of phases, with a barrier after each. A phase's tiles may run in any order.
 * Each thread starts on its own share of them, which keeps its cache warm, and then helps others.
 */

#define _DEFAULT_SOURCE
#include "spmv.h"

#include <complex.h>
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define THREADS $threads
#define ARRAYS $array_count
#define PHASES $phase_count
#define SCRATCH_BYTES $scratch_bytes
#define WORKSPACE_BYTES $workspace_bytes
#define ALTERNATES $alternates
#define CACHE_LINE 64
#define HUGE_PAGE (1 << 21)

struct call {
$call_fields
};

typedef void kernel(void **arrays, struct call *call, int64_t first, int64_t stop);
$kernels

/* The arrays of each kernel in turn, and then a null name. */
static const struct file {
  const char *name;
  size_t bytes;
} files[ARRAYS + 1] = {
$files
};

struct tile {
  kernel *run;
  int first_array;
  int64_t first, stop;
};

$tiles

static const struct phase {
  const struct tile *tiles;
  int threads;
  int64_t shares[THREADS + 1]; /* Thread t starts on the tiles from shares[t] to shares[t + 1]. */
  int64_t x_offset, y_offset;  /* Where in the scratch memory x and y lie, or -1 for the caller's. */
} phases[PHASES] = {
$phases
};

struct spmv_matrix {
  struct {
    _Alignas(CACHE_LINE) int64_t count;
  } claimed[PHASES][THREADS];
  void *arrays[ARRAYS + 1];
  char *memory; /* The scratch memory, and then a workspace for each thread. */
  int backwards;
};

/* Memory on a cache line, and on huge pages if it fills much of one. */
static void *allocate(size_t bytes) {
  const size_t alignment = bytes >= HUGE_PAGE / 4 ? HUGE_PAGE : CACHE_LINE;
  const size_t whole = (bytes / alignment + 1) * alignment;
  void *memory = aligned_alloc(alignment, whole);
#ifdef MADV_HUGEPAGE
  if (memory && alignment == HUGE_PAGE) madvise(memory, whole, MADV_HUGEPAGE);
#endif
  if (!memory) fprintf(stderr, "cannot allocate %zu bytes\n", bytes);
  return memory;
}

/* The file's bytes in new memory, or NULL. main.c reads its vectors with this too. */
void *spmv_read(const char *folder, const char *name, size_t bytes) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s.bin", folder, name);
  FILE *file = fopen(path, "rb");
  if (!file) {
    perror(path);
    return NULL;
  }
  void *data = allocate(bytes);
  if (data && (fread(data, 1, bytes, file) != bytes || fgetc(file) != EOF)) {
    fprintf(stderr, "%s: the file must have %zu bytes\n", path, bytes);
    free(data);
    data = NULL;
  }
  fclose(file);
  return data;
}

spmv_matrix *spmv_load(const char *folder) {
  spmv_matrix *A = allocate(sizeof *A);
  if (!A) return NULL;
  *A = (spmv_matrix){.memory = allocate(SCRATCH_BYTES + (size_t)THREADS * WORKSPACE_BYTES)};
  int loaded = A->memory != NULL;
  for (int at = 0; loaded && files[at].name; ++at) {
    A->arrays[at] = spmv_read(folder, files[at].name, files[at].bytes);
    loaded = A->arrays[at] != NULL;
  }
  if (loaded) return A;
  spmv_free(A);
  return NULL;
}

void spmv_free(spmv_matrix *A) {
  if (!A) return;
  for (int at = 0; files[at].name; ++at) free(A->arrays[at]);
  free(A->memory);
  free(A);
}

static void run_phase(spmv_matrix *A, int number, int thread, struct call call) {
  const struct phase *phase = &phases[number];
  call.workspace = A->memory + SCRATCH_BYTES + (size_t)thread * WORKSPACE_BYTES;
  if (phase->x_offset >= 0) call.x = A->memory + phase->x_offset;
  if (phase->y_offset >= 0) { /* The scratch memory gets the plain result. */
    call.y = A->memory + phase->y_offset;
    call.alpha_real = 1;
    call.alpha_imag = call.beta_real = call.beta_imag = 0;
  }
  for (int turn = 0; turn < phase->threads; ++turn) {
    const int owner = (thread + turn) % phase->threads;
    const int64_t first = phase->shares[owner], stop = phase->shares[owner + 1];
    for (;;) {
      int64_t taken;
#pragma omp atomic capture
      taken = A->claimed[number][owner].count++;
      if (taken >= stop - first) break;
      const struct tile *tile = &phase->tiles[A->backwards ? stop - 1 - taken : first + taken];
      tile->run(A->arrays + tile->first_array, &call, tile->first, tile->stop);
    }
  }
}

void spmv(spmv_matrix *A, spmv_scalar alpha, const spmv_scalar *x, spmv_scalar beta, spmv_scalar *y) {
  const struct call call = {
      .x = (void *)x, .y = y, .scratch = A->memory, .width = 1,
      .alpha_real = creal(alpha), .alpha_imag = cimag(alpha),
      .beta_real = creal(beta), .beta_imag = cimag(beta),
  };
  for (int number = 0; number < PHASES; ++number)
    for (int owner = 0; owner < THREADS; ++owner) A->claimed[number][owner].count = 0;
  A->backwards ^= ALTERNATES;
  if (THREADS == 1) { /* Even a parallel region of one thread costs more than a small product. */
    for (int number = 0; number < PHASES; ++number) run_phase(A, number, 0, call);
    return;
  }
  const int allowed = omp_get_max_threads();
#pragma omp parallel num_threads(allowed < THREADS ? allowed : THREADS)
  for (int number = 0; number < PHASES; ++number) {
    if (number > 0) {
#pragma omp barrier
    }
    const int thread = omp_get_thread_num();
    if (thread < phases[number].threads) run_phase(A, number, thread, call);
  }
}
