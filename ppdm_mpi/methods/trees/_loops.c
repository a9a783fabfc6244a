/* The inner loops of the trees. loops.py describes them, and has their NumPy twins.
 *
 * Every shape and every index is checked here, so no argument can lead outside an array.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <fenv.h>
#include <stdint.h>
#include <string.h>

enum {
    TRIES = 3,    /* cuts of a column at a node */
    TOP = 255,    /* no code is above it, so a node with this cut sends every row left */
    ABREAST = 16, /* rows that walk a tree together, so that their loads overlap */
    BLOCK = 512,  /* rows whose codes stay in cache while all trees pass */
    MOST_ARRAYS = 7,
};

#define SIZE(array, axis) (a[array].shape[axis])

static inline int outside(int64_t index, Py_ssize_t count)
{
    return index < 0 || index >= count;
}

/* `terms` is a constant where this is inlined, which lets the compiler unroll the innermost loop. */
static inline __attribute__((always_inline)) Py_ssize_t add_to_cells(const Py_buffer *a, Py_ssize_t terms)
{
    const uint8_t *codes = a[0].buf, *cuts = a[5].buf;
    const int32_t *values = a[1].buf, *rows = a[2].buf, *places = a[3].buf, *columns = a[4].buf;
    const Py_ssize_t n = SIZE(0, 0), width = SIZE(0, 1), count = SIZE(2, 0), nodes = SIZE(4, 0), tried = SIZE(4, 1);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (outside(rows[i], n) || outside(places[i], nodes))
            return -1;
        const Py_ssize_t first = places[i] * tried;
        const uint8_t *row = codes + rows[i] * width, *cut = cuts + first * TRIES;
        const int32_t *own = values + rows[i] * terms;
        int64_t *restrict cells = (int64_t *)a[6].buf + first * (TRIES + 1) * terms;
        for (Py_ssize_t j = 0; j < tried; j++, cut += TRIES) {
            const uint8_t code = row[columns[first + j]];
            const Py_ssize_t cell = j * (TRIES + 1) + (code > cut[0]) + (code > cut[1]) + (code > cut[2]);
            for (Py_ssize_t k = 0; k < terms; k++)
                cells[cell * terms + k] += own[k];
        }
    }
    return 0;
}

/* codes, terms, rows, places, columns, cuts, cells */
static Py_ssize_t cell_sums(const Py_buffer *a, int Py_UNUSED(depth))
{
    const Py_ssize_t nodes = SIZE(4, 0), tried = SIZE(4, 1), terms = SIZE(1, 1);
    if (SIZE(1, 0) != SIZE(0, 0) || SIZE(3, 0) != SIZE(2, 0) || SIZE(5, 0) != nodes || SIZE(5, 1) != tried ||
        SIZE(5, 2) != TRIES || SIZE(6, 0) != nodes || SIZE(6, 1) != tried || SIZE(6, 2) != TRIES + 1 ||
        SIZE(6, 3) != terms)
        return -1;
    for (Py_ssize_t i = 0; i < nodes * tried; i++)
        if (outside(((const int32_t *)a[4].buf)[i], SIZE(0, 1)))
            return -1;
    return terms == 2 ? add_to_cells(a, 2) : terms == 3 ? add_to_cells(a, 3) : add_to_cells(a, terms);
}

/* codes, turns, rows, places */
static Py_ssize_t route(const Py_buffer *a, int Py_UNUSED(depth))
{
    const uint8_t *codes = a[0].buf;
    int32_t *rows = a[2].buf, *places = a[3].buf;
    Py_ssize_t kept = 0;
    if (SIZE(1, 1) != 4 || SIZE(3, 0) != SIZE(2, 0))
        return -1;
    for (Py_ssize_t i = 0; i < SIZE(2, 0); i++) {
        if (outside(rows[i], SIZE(0, 0)) || outside(places[i], SIZE(1, 0)))
            return -1;
        const int32_t *turn = (const int32_t *)a[1].buf + 4 * (Py_ssize_t)places[i];
        if (outside(turn[0], SIZE(0, 1)))
            return -1;
        const int32_t next = turn[2 + (codes[rows[i] * SIZE(0, 1) + turn[0]] > turn[1])];
        rows[kept] = rows[i], places[kept] = next;
        kept += next >= 0;
    }
    return kept;
}

/* codes, roots, links, values, scores */
static Py_ssize_t add_leaves(const Py_buffer *a, int depth)
{
    const uint8_t *codes = a[0].buf;
    const int32_t *roots = a[1].buf, (*links)[3] = a[2].buf;
    const double *values = a[3].buf;
    double *scores = a[4].buf;
    const Py_ssize_t n = SIZE(0, 0), width = SIZE(0, 1), trees = SIZE(1, 0), nodes = SIZE(2, 0), K = SIZE(3, 1);
    if (SIZE(2, 1) != 3 || SIZE(3, 0) != nodes || SIZE(4, 0) != n || SIZE(4, 1) != K)
        return -1;
    for (Py_ssize_t t = 0; t < trees; t++)
        if (outside(roots[t], nodes))
            return -1;
    for (Py_ssize_t i = 0; i < nodes; i++)
        if (outside(links[i][0], width) || outside(links[i][2], nodes - (links[i][1] < TOP)))
            return -1;
    for (Py_ssize_t block = 0; block < n; block += BLOCK)
        for (Py_ssize_t t = 0; t < trees; t++)
            for (Py_ssize_t first = block; first < Py_MIN(block + BLOCK, n); first += ABREAST) {
                const Py_ssize_t count = Py_MIN(ABREAST, n - first);
                Py_ssize_t at[ABREAST];
                for (int i = 0; i < count; i++)
                    at[i] = roots[t];
                for (int level = 0; level < depth; level++)
                    for (int i = 0; i < count; i++) {
                        const int32_t *link = links[at[i]];
                        at[i] = (Py_ssize_t)link[2] + (codes[(first + i) * width + link[0]] > link[1]);
                    }
                for (int i = 0; i < count; i++)
                    for (Py_ssize_t k = 0; k < K; k++)
                        scores[(first + i) * K + k] += values[at[i] * K + k];
            }
    return 0;
}

static int has_type(const Py_buffer *array, char type)
{
    const char found = array->format[0] == 'l' && array->itemsize == 8 ? 'q' : array->format[0];
    return found == type && !array->format[1];
}

/* Run a loop without the interpreter's lock. Each array has a type and a number of axes, and those from
 * `first_output` on are written to. A whole number may follow the arrays. */
static PyObject *run(Py_ssize_t (*loop)(const Py_buffer *, int), PyObject *args, const char *types,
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
    Py_ssize_t result = -1;
    if (ok) {
        Py_BEGIN_ALLOW_THREADS
        result = loop(a, depth);
        Py_END_ALLOW_THREADS
    }
    for (int i = 0; i < arrays; i++)
        PyBuffer_Release(&a[i]);
    if (result < 0 && !PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "the arrays' shapes, types or indices do not fit");
    return result < 0 ? NULL : PyLong_FromSsize_t(result);
}

static PyObject *call_cell_sums(PyObject *Py_UNUSED(module), PyObject *args)
{
    return run(cell_sums, args, "BiiiiBq", "2211234", 6);
}

static PyObject *call_route(PyObject *Py_UNUSED(module), PyObject *args)
{
    return run(route, args, "Biii", "2211", 2);
}

static PyObject *call_add_leaves(PyObject *Py_UNUSED(module), PyObject *args)
{
    return run(add_leaves, args, "Biidd", "21222", 4);
}

static PyMethodDef METHODS[] = {
    {"cell_sums", call_cell_sums, METH_VARARGS, "See loops.NumPyLoops."},
    {"route", call_route, METH_VARARGS, "See loops.NumPyLoops."},
    {"add_leaves", call_add_leaves, METH_VARARGS, "See loops.NumPyLoops."},
    {0},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_loops", .m_methods = METHODS};

/* As in _fused.c: undo the flushing of small numbers that a link with fast math turns on. */
static fenv_t before_loading;
static int just_loaded;

__attribute__((constructor(101))) static void note_environment(void)
{
    just_loaded = !fegetenv(&before_loading);
}

PyMODINIT_FUNC PyInit__loops(void)
{
    if (just_loaded)
        fesetenv(&before_loading);
    just_loaded = 0;
    return PyModule_Create(&MODULE);
}
