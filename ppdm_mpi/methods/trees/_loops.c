/* The inner loops of the trees. loops.py describes them, and has their NumPy twins.
 *
 * Every shape and every index is checked here, so no argument can lead outside an array.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../../numerics/_float_state.h"

enum {
    TRIES = 3,    /* cuts of a column at a node */
    TOP = 255,    /* no code is above it, so a node with this cut sends every row left */
    STRIP = 16,   /* columns of a sample that are compared at once */
    LANES = 4,    /* terms that are added at once */
    ABREAST = 8,  /* rows that walk a tree together, so that their loads overlap */
    BLOCK = 512,  /* rows whose codes stay in cache while all trees pass */
    SIEVED = 8,   /* the deepest trees that a block can pass as one set: a path must fit a byte */
    MOST_ARRAYS = 6,
    NO_MEMORY = -2,
};

typedef uint8_t Strip __attribute__((vector_size(STRIP), aligned(1), may_alias));
typedef int16_t Terms __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef int32_t Sums __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define SIZE(array, axis) (a[array].shape[axis])
#define INLINE static inline __attribute__((always_inline))

static inline int outside(int64_t index, Py_ssize_t count)
{
    return index < 0 || index >= count;
}

/* codes, terms, rows, columns, sampled codes, sampled terms */
static int gather(const Py_buffer *a, int Py_UNUSED(depth))
{
    const int16_t *terms = a[1].buf;
    const int64_t *rows = a[2].buf;
    const int32_t *columns = a[3].buf;
    const Py_ssize_t n = SIZE(0, 0), width = SIZE(0, 1), count = SIZE(2, 0), tried = SIZE(3, 0), T = SIZE(1, 0);
    const Py_ssize_t code_room = SIZE(4, 1), term_room = SIZE(5, 1);
    if (SIZE(1, 1) != n || SIZE(4, 0) != count || SIZE(5, 0) != count || code_room < tried || term_room < T)
        return -1;
    for (Py_ssize_t j = 0; j < tried; j++)
        if (outside(columns[j], width))
            return -1;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (outside(rows[i], n))
            return -1;
        if (i + 8 < count && !outside(rows[i + 8], n))
            __builtin_prefetch((const uint8_t *)a[0].buf + rows[i + 8] * width);
        const uint8_t *row = (const uint8_t *)a[0].buf + rows[i] * width;
        uint8_t *restrict own_codes = (uint8_t *)a[4].buf + i * code_room;
        int16_t *restrict own_terms = (int16_t *)a[5].buf + i * term_room;
        for (Py_ssize_t j = 0; j < tried; j++)
            own_codes[j] = row[columns[j]];
        for (Py_ssize_t k = 0; k < T; k++)
            own_terms[k] = terms[k * n + rows[i]];
    }
    return 0;
}

/* Add a row's terms to eight columns' cells, or to `count` if that is less. Each byte of `cells` names one. */
INLINE void add_to_cells(uint64_t cells, int count, const Sums *own, Sums *restrict sums, Py_ssize_t groups)
{
#pragma GCC unroll 8
    for (int j = 0; j < 8; j++) {
        if (j >= count)
            break;
        const size_t cell = (uint8_t)(cells >> (PY_LITTLE_ENDIAN ? 8 * j : 56 - 8 * j));
#pragma GCC unroll 4
        for (Py_ssize_t g = 0; g < groups; g++)
            sums[cell * groups + g] += own[g];
    }
}

/* Rows go in batches of 64, through passes in which no address of a store waits for a long chain of loads.
 * A processor that does not let loads pass stores would otherwise take one row at a time.
 * `groups` of LANES terms is a constant where this is inlined. */
INLINE int descend_rows(const Py_buffer *a, Sums *sums, Py_ssize_t groups)
{
    const int32_t(*turns)[4] = a[2].buf;
    const Py_ssize_t n = SIZE(0, 0), room = SIZE(0, 1), above = SIZE(2, 0), tried = SIZE(5, 3);
    for (Py_ssize_t batch = 0; batch < n && above; batch += 64) {
        const uint8_t *codes = (const uint8_t *)a[0].buf + batch * room;
        const Terms *terms = (const Terms *)a[1].buf + batch * groups;
        int32_t *places = (int32_t *)a[4].buf + batch;
        uint64_t going = 0, cells[64][2];
        for (int i = 0; i < Py_MIN(64, n - batch); i++) {
            const int32_t place = places[i], in_leaf = -(place < 0);
            if (place >= above)
                return -1;
            const int32_t *turn = turns[place & ~in_leaf];
            places[i] = (place & in_leaf) | (turn[2 + (codes[i * room + turn[0]] > turn[1])] & ~in_leaf);
            going |= (uint64_t)(places[i] >= 0) << i;
        }
        for (Py_ssize_t first = 0; first < tried; first += STRIP) {
            for (uint64_t left = going; left; left &= left - 1) {
                const int i = __builtin_ctzll(left);
                const uint8_t *cuts = (const uint8_t *)a[3].buf + places[i] * TRIES * room + first;
                const Strip strip = *(const Strip *)(codes + i * room + first);
                Strip cell = {0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60};
                for (int t = 0; t < TRIES; t++)
                    cell -= (Strip)(strip > *(const Strip *)(cuts + t * room));
                *(Strip *)cells[i] = cell;
            }
            const int count = Py_MIN(STRIP, tried - first);
            for (uint64_t left = going; left; left &= left - 1) {
                const int i = __builtin_ctzll(left);
                const uint64_t lower = cells[i][0], upper = cells[i][1];
                Sums own[groups], *of_strip = sums + (places[i] * tried + first) * (TRIES + 1) * groups;
#pragma GCC unroll 4
                for (Py_ssize_t g = 0; g < groups; g++)
                    own[g] = __builtin_convertvector(terms[i * groups + g], Sums);
                add_to_cells(lower, count, own, of_strip, groups);
                add_to_cells(upper, count - 8, own, of_strip, groups);
            }
        }
    }
    return 0;
}

/* sampled codes, sampled terms, turns, cuts, places, cells */
static int descend(const Py_buffer *a, int Py_UNUSED(depth))
{
    const Py_ssize_t room = SIZE(0, 1), groups = SIZE(1, 1) / LANES, T = SIZE(5, 0), nodes = SIZE(5, 2);
    const Py_ssize_t columns = nodes * SIZE(5, 3);
    if (room % STRIP || SIZE(1, 1) % LANES || SIZE(1, 0) != SIZE(0, 0) || SIZE(2, 1) != 4 || SIZE(3, 0) != nodes ||
        SIZE(3, 1) != TRIES || SIZE(3, 2) != room || SIZE(4, 0) != SIZE(0, 0) || outside(T - 1, SIZE(1, 1)) ||
        SIZE(5, 1) != TRIES + 1 || SIZE(5, 3) > room)
        return -1;
    const int32_t(*turns)[4] = a[2].buf;
    for (Py_ssize_t i = 0; i < SIZE(2, 0); i++)
        if (outside(turns[i][0], room) || turns[i][2] >= nodes || turns[i][3] >= nodes)
            return -1;
    /* Here a cell's terms lie side by side. */
    Sums *sums = calloc(columns * (TRIES + 1) * groups + 1, sizeof(Sums));
    if (!sums)
        return NO_MEMORY;
    const int result = groups == 1   ? descend_rows(a, sums, 1)
                       : groups == 2 ? descend_rows(a, sums, 2)
                       : groups == 3 ? descend_rows(a, sums, 3)
                       : groups == 4 ? descend_rows(a, sums, 4)
                                     : descend_rows(a, sums, groups);
    int32_t *cells = a[5].buf;
    for (Py_ssize_t first = 0; first < columns; first += STRIP)
        for (Py_ssize_t k = 0; k < T; k++)
            for (int part = 0; part <= TRIES; part++)
                for (Py_ssize_t j = first; j < Py_MIN(first + STRIP, columns); j++)
                    cells[(k * (TRIES + 1) + part) * columns + j] =
                        ((int32_t *)sums)[(j * (TRIES + 1) + part) * groups * LANES + k];
    free(sums);
    return result;
}

/* The leaves that `count` rows reach in one tree. That is a constant where this is inlined, here and below. */
INLINE void walk(const uint8_t *codes, Py_ssize_t width, const int32_t (*links)[3], int32_t root, int depth,
                 size_t *at, int count)
{
    for (int i = 0; i < count; i++)
        at[i] = root;
    for (int level = 0; level < depth; level++)
#pragma GCC unroll 8
        for (int i = 0; i < count; i++) {
            const uint32_t *link = (const uint32_t *)links[at[i]];
            at[i] = link[2] + (codes[i * width + link[0]] > link[1]);
        }
}

/* What is done with the leaves `at` of `count` rows from `first` on. */
typedef void AtLeaves(const Py_buffer *a, Py_ssize_t first, const size_t *at, int count);

INLINE void add_values_to_rows(const Py_buffer *a, Py_ssize_t first, const size_t *at, int count)
{
    const Py_ssize_t K = SIZE(3, 1);
    const double *values = a[3].buf;
    double *restrict scores = (double *)a[4].buf + first * K;
    for (Py_ssize_t k = 0; k < K; k++)
#pragma GCC unroll 8
        for (int i = 0; i < count; i++)
            scores[i * K + k] += values[at[i] * K + k];
}

INLINE void add_terms_to_leaves(const Py_buffer *a, Py_ssize_t first, const size_t *at, int count)
{
    const Py_ssize_t T = SIZE(3, 0), n = SIZE(3, 1);
    const int16_t *terms = (int16_t *)a[3].buf + first;
    int64_t *restrict sums = a[4].buf;
    for (Py_ssize_t k = 0; k < T; k++)
#pragma GCC unroll 8
        for (int i = 0; i < count; i++)
            sums[at[i] * T + k] += terms[k * n + i];
}

/* Walk the rows from `first` on through every tree. The first three arrays are codes, roots and links. */
INLINE void walk_blocks(const Py_buffer *a, int depth, Py_ssize_t first, AtLeaves *then)
{
    const uint8_t *codes = a[0].buf;
    const int32_t *roots = a[1].buf, (*links)[3] = a[2].buf;
    const Py_ssize_t n = SIZE(0, 0), width = SIZE(0, 1), trees = SIZE(1, 0);
    size_t at[ABREAST];
    for (Py_ssize_t block = first; block < n; block += BLOCK)
        for (Py_ssize_t t = 0; t < trees; t++) {
            Py_ssize_t i = block;
            for (; i + ABREAST <= Py_MIN(block + BLOCK, n); i += ABREAST) {
                walk(codes + i * width, width, links, roots[t], depth, at, ABREAST);
                then(a, i, at, ABREAST);
            }
            for (; i < Py_MIN(block + BLOCK, n); i++) {
                walk(codes + i * width, width, links, roots[t], depth, at, 1);
                then(a, i, at, 1);
            }
        }
}

/* Whether no walk can leave the codes or the links. */
static int is_forest(const Py_buffer *a)
{
    const int32_t *roots = a[1].buf, (*links)[3] = a[2].buf;
    const Py_ssize_t nodes = SIZE(2, 0);
    if (SIZE(2, 1) != 3)
        return 0;
    for (Py_ssize_t t = 0; t < SIZE(1, 0); t++)
        if (outside(roots[t], nodes))
            return 0;
    for (Py_ssize_t i = 0; i < nodes; i++)
        if (outside(links[i][0], SIZE(0, 1)) || outside(links[i][1], TOP + 1) ||
            outside(links[i][2], nodes - (links[i][1] < TOP)))
            return 0;
    return 1;
}

/* codes, roots, links, terms, sums */
static int sum_leaves(const Py_buffer *a, int depth)
{
    if (!is_forest(a) || SIZE(3, 1) != SIZE(0, 0) || SIZE(4, 0) != SIZE(2, 0) || SIZE(4, 1) != SIZE(3, 0))
        return -1;
    walk_blocks(a, depth, 0, add_terms_to_leaves);
    return 0;
}

/* A set of a block's rows, with a bit for each. */
typedef uint8_t Rows __attribute__((vector_size(BLOCK / 8), aligned(1), may_alias));

/* A tree whose nodes go by their places: the root's is 1, and those below p are 2p and 2p + 1. */
typedef struct {
    int splits;
    struct {
        uint16_t place, level;
        uint32_t test; /* its column and cut, as an index of `sort_rows`'s sets */
    } split[1 << SIEVED];
    int32_t node[2 << SIEVED];
} Sieve;

static void lay_out(Sieve *sieve, const int32_t (*links)[3], int32_t root, int depth)
{
    sieve->splits = 0;
    sieve->node[1] = root;
    for (int level = 0; level < depth; level++)
        for (int place = 1 << level; place < 2 << level; place++) {
            const int32_t node = sieve->node[place], column = links[node][0], cut = links[node][1];
            sieve->node[2 * place] = links[node][2];
            sieve->node[2 * place + 1] = links[node][2] + (cut < TOP);
            if (cut < TOP || links[node][2] != node) {
                sieve->split[sieve->splits].place = place;
                sieve->split[sieve->splits].level = level;
                sieve->split[sieve->splits++].test = column * (TOP + 1) + cut;
            }
        }
}

/* For each column and cut, the rows of a block that lie above it. */
static void sort_rows(const uint8_t *codes, Py_ssize_t width, Rows (*above)[TOP + 1])
{
    for (Py_ssize_t j = 0; j < width; j++) {
        memset(above[j], 0, sizeof above[j]);
        for (int i = 0; i < BLOCK; i++)
            if (codes[i * width + j])
                ((uint8_t *)&above[j][codes[i * width + j] - 1])[i / 8] |= 1 << i % 8;
        for (int cut = TOP - 1; cut > 0; cut--)
            above[j][cut - 1] |= above[j][cut];
    }
}

/* Each row's turns in one tree, the first in the highest bit. A split parts all its rows at once.
 * `spread` has, for any eight bits, the eight bytes that are 0 or 1 as they are. */
static void sift(const Sieve *sieve, int depth, const Rows *above, const uint64_t *spread, uint64_t *paths)
{
    Rows at[2 << SIEVED] __attribute__((aligned(64))), went_right[SIEVED] = {{0}};
    at[1] = ~went_right[0];
    for (int s = 0; s < sieve->splits; s++) {
        const int place = sieve->split[s].place;
        const Rows here = at[place], right = here & above[sieve->split[s].test];
        at[2 * place] = here ^ right;
        at[2 * place + 1] = right;
        went_right[SIEVED - depth + sieve->split[s].level] |= right;
    }
    for (int eight = 0; eight < BLOCK / 8; eight++) {
        uint64_t turns = 0;
        for (int level = 0; level < SIEVED; level++)
            turns = 2 * turns + spread[((uint8_t *)&went_right[level])[eight]];
        paths[eight] = turns;
    }
}

/* `K` is a constant where this is inlined. */
INLINE void add_values(const uint8_t *paths, const int32_t *leaves, const double *restrict values, Py_ssize_t K,
                       double *restrict scores)
{
    for (int i = 0; i < BLOCK; i++)
        for (Py_ssize_t k = 0; k < K; k++)
            scores[i * K + k] += values[leaves[paths[i]] * K + k];
}

/* What `add_leaves` does by walking, for whole blocks. It is quicker once many trees share the work of `sort_rows`. */
static int sift_blocks(const Py_buffer *a, int depth, Py_ssize_t n)
{
    const Py_ssize_t width = SIZE(0, 1), trees = SIZE(1, 0), K = SIZE(3, 1);
    const double *values = a[3].buf;
    Sieve *sieves = malloc(trees * sizeof *sieves);
    Rows(*above)[TOP + 1] = aligned_alloc(sizeof(Rows), width * sizeof *above);
    const int ok = sieves && above;
    uint64_t spread[256], paths[BLOCK / 8];
    for (int i = 0; i < 256 * 8; i++)
        ((uint8_t *)spread)[i] = i / 8 >> i % 8 & 1;
    for (Py_ssize_t t = 0; ok && t < trees; t++)
        lay_out(&sieves[t], a[2].buf, ((int32_t *)a[1].buf)[t], depth);
    for (Py_ssize_t block = 0; ok && block < n; block += BLOCK) {
        double *restrict scores = (double *)a[4].buf + block * K;
        sort_rows((uint8_t *)a[0].buf + block * width, width, above);
        for (Py_ssize_t t = 0; t < trees; t++) {
            const int32_t *leaves = sieves[t].node + (1 << depth);
            sift(&sieves[t], depth, above[0], spread, paths);
            K == 1   ? add_values((uint8_t *)paths, leaves, values, 1, scores)
            : K == 3 ? add_values((uint8_t *)paths, leaves, values, 3, scores)
            : K == 4 ? add_values((uint8_t *)paths, leaves, values, 4, scores)
                     : add_values((uint8_t *)paths, leaves, values, K, scores);
        }
    }
    free(sieves);
    free(above);
    return ok ? 0 : NO_MEMORY;
}

/* codes, roots, links, values, scores */
static int add_leaves(const Py_buffer *a, int depth)
{
    const Py_ssize_t n = SIZE(0, 0), width = SIZE(0, 1), trees = SIZE(1, 0);
    if (!is_forest(a) || SIZE(3, 0) != SIZE(2, 0) || SIZE(4, 0) != n || SIZE(4, 1) != SIZE(3, 1))
        return -1;
    const Py_ssize_t sifted = !outside(depth, SIEVED + 1) && !outside(width - 1, trees) ? n - n % BLOCK : 0;
    if (sifted && sift_blocks(a, depth, sifted))
        return NO_MEMORY;
    walk_blocks(a, depth, sifted, add_values_to_rows);
    return 0;
}

static int has_type(const Py_buffer *array, char type)
{
    const char found = array->format[0] == 'l' && array->itemsize == 8 ? 'q' : array->format[0];
    return found == type && !array->format[1];
}

/* Run a loop without the interpreter's lock. Each array has a type and a number of axes, and those from
 * `first_output` on are written to. A whole number may follow the arrays. */
static PyObject *run(int (*loop)(const Py_buffer *, int), PyObject *args, const char *types,
                     const char *axes, int first_output)
{
    Py_buffer a[MOST_ARRAYS] = {{0}};
    const int arrays = strlen(types);
    const int depth = PyTuple_Size(args) > arrays ? PyLong_AsLong(PyTuple_GetItem(args, arrays)) : 0;
    int ok = !PyErr_Occurred() && PyTuple_Size(args) >= arrays;
    for (int i = 0; ok && i < arrays; i++) {
        const int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (i >= first_output ? PyBUF_WRITABLE : 0);
        ok = !PyObject_GetBuffer(PyTuple_GetItem(args, i), &a[i], flags) && has_type(&a[i], types[i]) &&
             a[i].ndim == axes[i] - '0';
    }
    int result = -1;
    if (ok) {
        Py_BEGIN_ALLOW_THREADS
        result = loop(a, depth);
        Py_END_ALLOW_THREADS
    }
    for (int i = 0; i < arrays; i++)
        PyBuffer_Release(&a[i]);
    if (result == NO_MEMORY)
        return PyErr_NoMemory();
    if (result < 0 && !PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "the arrays' shapes, types or indices do not fit");
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *call_gather(PyObject *Py_UNUSED(module), PyObject *args)
{
    return run(gather, args, "BhqiBh", "221122", 4);
}

static PyObject *call_descend(PyObject *Py_UNUSED(module), PyObject *args)
{
    return run(descend, args, "BhiBii", "222314", 4);
}

static PyObject *call_sum_leaves(PyObject *Py_UNUSED(module), PyObject *args)
{
    return run(sum_leaves, args, "Biihq", "21222", 4);
}

static PyObject *call_add_leaves(PyObject *Py_UNUSED(module), PyObject *args)
{
    return run(add_leaves, args, "Biidd", "21222", 4);
}

static PyMethodDef METHODS[] = {
    {"gather", call_gather, METH_VARARGS, "See loops.NumPyLoops."},
    {"descend", call_descend, METH_VARARGS, "See loops.NumPyLoops."},
    {"sum_leaves", call_sum_leaves, METH_VARARGS, "See loops.NumPyLoops."},
    {"add_leaves", call_add_leaves, METH_VARARGS, "See loops.NumPyLoops."},
    {0},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_loops", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__loops(void)
{
    restore_float_state();
    return PyModule_Create(&MODULE);
}
