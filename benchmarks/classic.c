/* The classic formats, and the vector work of CG, in C with OpenMP. REAL is float or double. */

#include <stdint.h>

/* GCC spills a vector that is wider than a register, so a slice is held as several that fit. */
#if defined(__AVX512F__)
#define REGISTER_BYTES 64
#elif defined(__AVX__)
#define REGISTER_BYTES 32
#else
#define REGISTER_BYTES 16
#endif
#define SLICE 8
enum { FITTING = REGISTER_BYTES / sizeof(REAL), LANES = FITTING < SLICE ? FITTING : SLICE };

typedef REAL Lanes __attribute__((vector_size(LANES * sizeof(REAL)), aligned(sizeof(REAL))));

/* Slices, or rows of blocks, are shared out by `shares`, and start at `starts`. */
typedef struct {
    int64_t threads, rows;
    const int64_t *shares, *starts;
    const int32_t *columns, *order;
    const REAL *values, *x;
    REAL *y;
} Product;

/* `order` has the row of each lane, or is null where rows are not sorted. */
void sell(const Product *product) {
#pragma omp parallel for schedule(static, 1)
    for (int64_t thread = 0; thread < product->threads; thread++) {
        const Product p = *product;
        for (int64_t slice = p.shares[thread]; slice < p.shares[thread + 1]; slice++) {
            Lanes sums[SLICE / LANES] = {0};
            for (int64_t at = p.starts[slice]; at < p.starts[slice + 1]; at += SLICE)
                for (int part = 0; part < SLICE / LANES; part++) {
                    Lanes x;
                    for (int lane = 0; lane < LANES; lane++)
                        x[lane] = p.x[p.columns[at + part * LANES + lane]];
                    sums[part] += *(const Lanes *)(p.values + at + part * LANES) * x;
                }
            int64_t first = slice * SLICE;
            if (!p.order && first + SLICE <= p.rows) {
                for (int part = 0; part < SLICE / LANES; part++)
                    *(Lanes *)(p.y + first + part * LANES) = sums[part];
                continue;
            }
#pragma GCC unroll 8
            for (int lane = 0; lane < SLICE; lane++)
                if (first + lane < p.rows)
                    p.y[p.order ? p.order[first + lane] : first + lane] =
                        sums[lane / LANES][lane % LANES];
        }
    }
}

/* Blocks are stored by columns. A column of three is loaded as four, so values end with a spare. */
#define BSR(SIZE, WIDTH)                                                                          \
    void bsr##SIZE(const Product *product) {                                                      \
        typedef REAL Column                                                                       \
            __attribute__((vector_size(WIDTH * sizeof(REAL)), aligned(sizeof(REAL))));            \
        _Pragma("omp parallel for schedule(static, 1)")                                           \
        for (int64_t thread = 0; thread < product->threads; thread++) {                           \
            const Product p = *product;                                                           \
            for (int64_t row = p.shares[thread]; row < p.shares[thread + 1]; row++) {             \
                Column sums[SIZE] = {0};                                                          \
                for (int64_t at = p.starts[row]; at < p.starts[row + 1]; at++)                    \
                    for (int column = 0; column < SIZE; column++)                                 \
                        sums[column] += *(const Column *)(p.values + (at * SIZE + column) * SIZE) \
                                        * p.x[(int64_t)p.columns[at] * SIZE + column];            \
                for (int column = 1; column < SIZE; column++) sums[0] += sums[column];            \
                for (int down = 0; down < SIZE; down++) p.y[row * SIZE + down] = sums[0][down];   \
            }                                                                                     \
        }                                                                                         \
    }

BSR(2, 2)
BSR(3, 4)
BSR(4, 4)

typedef struct {
    int64_t rows;
    REAL *x, *r, *p;
    const REAL *q, *inverse_diagonal;
    double rho, squared_residual;
} Iteration;

/* All of a Jacobi CG iteration that follows q = A p, in one parallel region. */
void cg_vector_work(Iteration *state) {
    const int64_t rows = state->rows;
    const REAL rho = state->rho;
    REAL curvature = 0, next_rho = 0, squared_residual = 0;
#pragma omp parallel if (rows > 2000)
    {
        REAL *restrict x = state->x, *restrict r = state->r, *restrict p = state->p;
        const REAL *restrict q = state->q, *restrict d = state->inverse_diagonal;
#pragma omp for simd schedule(static) reduction(+ : curvature)
        for (int64_t i = 0; i < rows; i++) curvature += p[i] * q[i];
        const REAL alpha = rho / curvature;
#pragma omp for simd schedule(static) reduction(+ : next_rho, squared_residual)
        for (int64_t i = 0; i < rows; i++) {
            x[i] += alpha * p[i];
            r[i] -= alpha * q[i];
            next_rho += r[i] * d[i] * r[i];
            squared_residual += r[i] * r[i];
        }
        const REAL beta = next_rho / rho;
#pragma omp for simd schedule(static) nowait
        for (int64_t i = 0; i < rows; i++) p[i] = d[i] * r[i] + beta * p[i];
    }
    state->rho = next_rho;
    state->squared_residual = squared_residual;
}
