/* Checks the product of spmv.h against SciPy's, and times it. Written by sparsepath.
 *
 *     make && ./spmv [FOLDER]
 */

#include <complex.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "spmv.h"

typedef $wide_scalar wide_scalar;
#define FLOPS $flops
#define ROUNDS 9
#define ROUND_SECONDS 0.02

void *spmv_read(const char *folder, const char *name, size_t bytes);

/* `allowed` is each row's bound on rounding errors. It is not finite where a row is unchecked. */
static int is_right(const spmv_scalar *y, const wide_scalar *expected, const double *allowed) {
  for (long long row = 0; row < SPMV_ROWS; ++row) {
    const double error = cabs(y[row] - expected[row]);
    if (isfinite(allowed[row]) && !(error <= allowed[row])) {
      printf("WRONG: row %lld is off by %g\n", row, error);
      return 0;
    }
  }
  return 1;
}

static double time_products(spmv_matrix *A, const spmv_scalar *x, spmv_scalar *y, long count) {
  const double start = omp_get_wtime();
  for (long call = 0; call < count; ++call) spmv(A, 1, x, 0, y);
  return omp_get_wtime() - start;
}

static int rising(const void *first, const void *second) {
  const double difference = *(const double *)first - *(const double *)second;
  return (difference > 0) - (difference < 0);
}

int main(int argc, char **argv) {
  const char *folder = argc > 1 ? argv[1] : ".";
  spmv_matrix *A = spmv_load(folder);
  spmv_scalar *x = spmv_read(folder, "x", SPMV_COLUMNS * sizeof *x);
  wide_scalar *expected = spmv_read(folder, "expected", SPMV_ROWS * sizeof *expected);
  double *allowed = spmv_read(folder, "allowed", SPMV_ROWS * sizeof *allowed);
  spmv_scalar *y = malloc(SPMV_ROWS * sizeof *y + 1);
  if (!A || !x || !expected || !allowed || !y) return 2;

  for (long long row = 0; row < SPMV_ROWS; ++row) y[row] = NAN;
  spmv(A, 1, x, 0, y);
  if (!is_right(y, expected, allowed)) return 1;
  spmv(A, 0.25, x, 0.75, y); /* This mixes A x with itself. */
  if (!is_right(y, expected, allowed)) return 1;

  long count = 1;
  while (time_products(A, x, y, count) < ROUND_SECONDS / 2) count *= 2;
  double seconds[ROUNDS];
  for (int at = 0; at < ROUNDS; ++at) seconds[at] = time_products(A, x, y, count) / count;
  qsort(seconds, ROUNDS, sizeof *seconds, rising);
  const double median = seconds[ROUNDS / 2];
  printf("correct: %.2f us a product, %.1f GFLOP/s\n", median * 1e6, FLOPS / median / 1e9);

  spmv_free(A);
  free(x), free(y), free(expected), free(allowed);
}
