/* The product with one matrix, as sparsepath exported it. Link with libspmv.a and OpenMP.
 *
 *     spmv_matrix *A = spmv_load("the folder of this file");
 *     spmv(A, 1, x, 0, y);
 *     spmv_free(A);
 */

#ifndef SPMV_H
#define SPMV_H

#define SPMV_ROWS $rows
#define SPMV_COLUMNS $columns

#ifdef __cplusplus
extern "C" {
#endif

typedef $scalar spmv_scalar;
typedef struct spmv_matrix spmv_matrix;

/* Reads the matrix's arrays. If that fails, it says why on standard error and returns NULL. */
spmv_matrix *spmv_load(const char *folder);

/* y = alpha A x + beta y, where x has SPMV_COLUMNS items and y has SPMV_ROWS.
 *
 * With beta = 0, y is not read. x and y must not overlap. A holds scratch memory, so it serves one
 * call at a time.
 */
void spmv(spmv_matrix *A, spmv_scalar alpha, const spmv_scalar *x, spmv_scalar beta, spmv_scalar *y);

void spmv_free(spmv_matrix *A);

#ifdef __cplusplus
}
#endif

#endif
