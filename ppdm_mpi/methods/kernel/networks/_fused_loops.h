/* The loops of the fused kernel, in the vector extensions of GCC and Clang. A vector runs along the centres.
 *
 * The includer defines an instruction set: its name SET, the functions' attribute TARGET, a vector's BYTES,
 * and how many VECTORS times GROUP sums fit its registers. On x86 it adds the INTRINSIC prefix and ANY.
 * This file then includes itself twice, for float and for double.
 */
#ifndef BITS

#define BITS 32
#define real float
#define integer uint32_t
#define SUFFIX _ps
#define ROOT sqrtf
#define FRACTION_BITS 23
#define EXPONENT_BIAS 127
#define DEGREE 6
#include "_fused_loops.h"

#define BITS 64
#define real double
#define integer uint64_t
#define SUFFIX _pd
#define ROOT sqrt
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023
#define DEGREE 12
#include "_fused_loops.h"

#undef SET
#undef TARGET
#undef BYTES
#undef VECTORS
#undef INTRINSIC
#undef ANY

#else

#define OWN(name) PASTE(name##_, SET, PASTE(_, f, BITS))
#define HELPER TARGET static inline __attribute__((always_inline))
#define LANES ((int)(BYTES / sizeof(real)))
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#define SPREAD(x) ((real)(x) - (vector){0})
#define AT(address) (*(vector *)(address))

#define vector OWN(vector)
#define bits OWN(bits)
typedef real vector __attribute__((vector_size(BYTES), aligned(sizeof(real)), may_alias));
typedef integer bits __attribute__((vector_size(BYTES)));

/* The few operations that the vector extensions lack. A NaN in x stays a NaN. */
#ifdef INTRINSIC
HELPER vector OWN(at_least)(vector x, real low) { return PASTE(INTRINSIC, max, SUFFIX)(SPREAD(low), x); }
HELPER vector OWN(at_most)(vector x, real high) { return PASTE(INTRINSIC, min, SUFFIX)(SPREAD(high), x); }
HELPER vector OWN(root)(vector x) { return PASTE(INTRINSIC, sqrt, SUFFIX)(x); }
HELPER int OWN(any_above)(vector x, real limit) { return ANY(x > limit); }
#else
HELPER vector OWN(where)(bits mask, real a, vector b)
{
    return (vector)((mask & (bits)SPREAD(a)) | (~mask & (bits)b));
}
HELPER vector OWN(at_least)(vector x, real low) { return OWN(where)((bits)(x < low), low, x); }
HELPER vector OWN(at_most)(vector x, real high) { return OWN(where)((bits)(x > high), high, x); }
HELPER vector OWN(root)(vector x)
{
    EACH(i, LANES) x[i] = ROOT(x[i]);
    return x;
}
HELPER int OWN(any_above)(vector x, real limit)
{
    int found = 0;
    EACH(i, LANES) found |= x[i] > limit;
    return found;
}
#endif

/* out = e^t for t <= 0, as 2^n e^r with n whole and |r| <= ln(2)/2. Taylor's series gives e^r to the last
 * digit. Each step is taken for several vectors in turn, since it must wait for the step before. */
HELPER void OWN(exp)(vector t[VECTORS], real *out)
{
    static const real TERMS[] = {1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320,
                                 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600};
    /* Adding this rounds a number to the whole n, and leaves the exponent field of 2^n in the lowest bits.
     * The least n has the field 0, and so gives exactly 0. */
    const real rounder = (real)((integer)1 << FRACTION_BITS) + EXPONENT_BIAS;
    vector rounded[VECTORS], r[VECTORS], series[VECTORS];
    EACH(v, VECTORS) t[v] = OWN(at_least)(t[v], (real)(-EXPONENT_BIAS * M_LN2));
    EACH(v, VECTORS) rounded[v] = t[v] * (real)M_LOG2E + rounder;
    EACH(v, VECTORS) r[v] = t[v] - (rounded[v] - rounder) * (real)M_LN2;
    EACH(v, VECTORS) series[v] = SPREAD(TERMS[DEGREE]);
    EACH(k, DEGREE) EACH(v, VECTORS) series[v] = series[v] * r[v] + TERMS[DEGREE - 1 - k];
    EACH(v, VECTORS) AT(out + v * LANES) = series[v] * (vector)((bits)rounded[v] << FRACTION_BITS);
}

/* -|point - centre|, from t = -|point - centre|^2 / 2. A short distance is summed again from differences. */
HELPER vector OWN(minus_distance)(vector t, const real *point, const real *centres, Py_ssize_t depth,
                                  real near)
{
    vector squares = -2 * t;
    if (__builtin_expect(OWN(any_above)(t, near * point[depth]), 0)) {
        squares = SPREAD(0);
        for (Py_ssize_t j = 0; j < depth; j++) {
            vector gap = AT(centres + j * PANEL) - point[j];
            squares += gap * gap;
        }
    }
    return -OWN(root)(squares);
}

/* t = -|point - centre|^2 / 2 for a group of points and VECTORS of centres. It is kept out of line, so that
 * the constants of `exp` do not crowd its sums out of the registers. */
TARGET __attribute__((noinline)) static void OWN(exponents)(const real *points, const real *centres,
                                                            Py_ssize_t depth, vector t[GROUP][VECTORS])
{
    const Py_ssize_t width = depth + 1;
    vector sum[GROUP][VECTORS];
    EACH(i, GROUP) EACH(v, VECTORS)
        sum[i][v] = points[i * width + depth] + AT(centres + depth * PANEL + v * LANES);
    for (Py_ssize_t j = 0; j < depth; j++)
        EACH(i, GROUP) EACH(v, VECTORS)
            sum[i][v] += points[i * width + j] * AT(centres + j * PANEL + v * LANES);
    EACH(i, GROUP) EACH(v, VECTORS) t[i][v] = sum[i][v];
}

/* tile = the kernel values of at most BLOCK points with all centres. */
TARGET static void OWN(fill)(const Job *job, const real *points, Py_ssize_t rows, real *tile)
{
    const Py_ssize_t depth = job->depth, width = depth + 1, count = job->centres;
    const real near = (real)job->near;
    vector t[BLOCK][VECTORS] __attribute__((aligned(BYTES)));
    for (Py_ssize_t first = 0; first < count; first += VECTORS * LANES) {
        const real *centres = (const real *)job->panels + first / PANEL * PANEL * width + first % PANEL;
        for (Py_ssize_t top = 0; top < rows; top += GROUP)
            OWN(exponents)(points + top * width, centres, depth, t + top);
        for (Py_ssize_t i = 0; i < rows; i++) {
            const real *point = points + i * width;
            vector row[VECTORS];
            if (job->laplace)
                EACH(v, VECTORS)
                    row[v] = OWN(minus_distance)(t[i][v], point, centres + v * LANES, depth, near);
            else
                EACH(v, VECTORS) row[v] = OWN(at_most)(t[i][v], 0);
            OWN(exp)(row, tile + i * count + first);
        }
    }
}

/* scores += tile @ weights.T */
TARGET static void OWN(add_scores)(const Job *job, const real *tile, Py_ssize_t rows, real *scores)
{
    const Py_ssize_t count = job->centres, outputs = job->outputs;
    for (Py_ssize_t output = 0; output < outputs; output += GROUP)
        for (Py_ssize_t top = 0; top < rows; top += VECTORS) {
            const real *values = tile + top * count, *weights = (const real *)job->weights + output * count;
            vector sum[VECTORS][GROUP] = {{{0}}};
            for (Py_ssize_t m = 0; m < count; m += LANES)
                EACH(i, VECTORS) EACH(c, GROUP)
                    sum[i][c] += AT(values + i * count + m) * AT(weights + c * count + m);
            EACH(i, VECTORS) EACH(c, GROUP) {
                real total = 0;
                EACH(lane, LANES) total += sum[i][c][lane];
                scores[(top + i) * outputs + output + c] += total;
            }
        }
}

/* sums += (row_weights * scores).T @ tile */
TARGET static void OWN(add_sums)(const Job *job, const real *tile, Py_ssize_t rows, const real *scores,
                                 const real *row_weights)
{
    const Py_ssize_t count = job->centres, outputs = job->outputs;
    for (Py_ssize_t output = 0; output < outputs; output += GROUP) {
        real factors[BLOCK][GROUP], *sums = (real *)job->sums + output * count;
        for (Py_ssize_t i = 0; i < rows; i++)
            EACH(c, GROUP) factors[i][c] = row_weights[i] * scores[i * outputs + output + c];
        for (Py_ssize_t m = 0; m < count; m += VECTORS * LANES) {
            vector sum[GROUP][VECTORS] = {{{0}}};
            for (Py_ssize_t i = 0; i < rows; i++)
                EACH(c, GROUP) EACH(v, VECTORS)
                    sum[c][v] += factors[i][c] * AT(tile + i * count + m + v * LANES);
            EACH(c, GROUP) EACH(v, VECTORS) AT(sums + c * count + m + v * LANES) += sum[c][v];
        }
    }
}

static void OWN(values)(const Job *job)
{
    for (Py_ssize_t top = 0; top < job->rows; top += BLOCK)
        OWN(fill)(job, (const real *)job->points + top * (job->depth + 1), Py_MIN(BLOCK, job->rows - top),
                  (real *)job->tile + top * job->centres);
}

static void OWN(products)(const Job *job)
{
    for (Py_ssize_t top = 0; top < job->rows; top += BLOCK) {
        Py_ssize_t rows = Py_MIN(BLOCK, job->rows - top);
        real *scores = (real *)job->scores + top * job->outputs;
        OWN(fill)(job, (const real *)job->points + top * (job->depth + 1), rows, job->tile);
        if (job->weights)
            OWN(add_scores)(job, job->tile, rows, scores);
        if (job->sums)
            OWN(add_sums)(job, job->tile, rows, scores, (const real *)job->row_weights + top);
    }
}

static const Loops OWN(loops) = {OWN(values), OWN(products)};

#undef BITS
#undef real
#undef integer
#undef SUFFIX
#undef ROOT
#undef FRACTION_BITS
#undef EXPONENT_BIAS
#undef DEGREE

#endif
