/* Kernel values and their products with weights, without a trip through main memory in between.
 *
 * This file checks arguments and picks the loops for the processor at hand. The loops are in _fused_loops.h,
 * which is compiled once for each precision and instruction set. fused.py prepares the arrays.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../../../numerics/_float_state.h"

enum {
    PANEL = 64, /* centres that are stored together */
    GROUP = 4,  /* rows, or outputs, that are held in registers together */
    BLOCK = 16, /* rows whose kernel values are held in cache together */
};

/* A point is its `depth` coordinates, in units of sigma, and then -|point|^2 / 2.
 * The counts of rows and outputs are multiples of GROUP, and that of centres is a multiple of PANEL. */
typedef struct {
    int laplace;
    double near; /* see NEAR in tiles.py */
    Py_ssize_t depth, rows, centres, outputs;
    const void *points;      /* (rows, depth + 1) */
    const void *panels;      /* (centres / PANEL, depth + 1, PANEL) */
    const void *weights;     /* (outputs, centres), or NULL */
    const void *row_weights; /* (rows) */
    void *scores;            /* (rows, outputs) */
    void *sums;              /* (outputs, centres), or NULL */
    void *tile;              /* (rows, centres) for `values`; (BLOCK, centres) for `products` */
} Job;

typedef struct {
    void (*values)(const Job *), (*products)(const Job *);
} Loops;

#define PASTE_(a, b, c) a##b##c
#define PASTE(a, b, c) PASTE_(a, b, c)

/* Any processor: the compiler maps these vectors onto NEON, SSE2 or whatever it has. */
#define SET portable
#define TARGET
#define BYTES 16
#ifdef __aarch64__
#define VECTORS 4
#else
#define VECTORS 2
#endif
#include "_fused_loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define SET avx2
#define TARGET __attribute__((target("avx2,fma")))
#define BYTES 32
#define VECTORS 2
#define INTRINSIC _mm256_
#define ANY(mask) (!_mm256_testz_si256((__m256i)(mask), (__m256i)(mask)))
#include "_fused_loops.h"

#define SET avx512
#define TARGET __attribute__((target("avx512f,avx512dq")))
#define BYTES 64
#define VECTORS 4
#define INTRINSIC _mm512_
#define ANY(mask) _mm512_test_epi32_mask((__m512i)(mask), (__m512i)(mask))
#include "_fused_loops.h"
#endif

/* From the slowest to the fastest. Each has its loops for float, then for double. */
static const struct {
    const char *name;
    const Loops *loops[2];
} SETS[] = {
    {"portable", {&loops_portable_f32, &loops_portable_f64}},
#ifdef __x86_64__
    {"AVX2", {&loops_avx2_f32, &loops_avx2_f64}},
    {"AVX-512", {&loops_avx512_f32, &loops_avx512_f64}},
#endif
};

/* How many of SETS this processor can run. */
static int usable_sets(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        return 3;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return 2;
#endif
    return 1;
}

/* Run a loop without the interpreter's lock. Subnormal numbers count as 0, since x86 is very slow on them. */
static void run(void (*loop)(const Job *), const Job *job)
{
    Py_BEGIN_ALLOW_THREADS
#ifdef __x86_64__
    unsigned before = _mm_getcsr();
    _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    loop(job);
    _mm_setcsr(before);
#else
    loop(job);
#endif
    Py_END_ALLOW_THREADS
}

enum { POINTS, PANELS, TILE, WEIGHTS, ROW_WEIGHTS, SCORES, SUMS, ARRAYS };

static int has_shape(const Py_buffer *array, Py_ssize_t first, Py_ssize_t second)
{
    return array->ndim == 2 && array->shape[0] == first && array->shape[1] == second;
}

/* Fill in the job from the arrays, of which those not given have no `obj`. False if they do not fit. */
static int describe(Job *job, const Py_buffer *a)
{
    if (a[POINTS].ndim != 2 || a[PANELS].ndim != 3 || a[PANELS].shape[2] != PANEL)
        return 0;
    for (int i = 0; i < ARRAYS; i++)
        if (a[i].obj && (strcmp(a[i].format, a[POINTS].format) || !strchr("fd", a[i].format[0])))
            return 0;
    job->rows = a[POINTS].shape[0];
    job->depth = a[POINTS].shape[1] - 1;
    job->centres = a[PANELS].shape[0] * PANEL;
    job->outputs = a[SCORES].ndim == 2 ? a[SCORES].shape[1] : 0;
    job->points = a[POINTS].buf, job->panels = a[PANELS].buf, job->tile = a[TILE].buf;
    job->weights = a[WEIGHTS].buf, job->row_weights = a[ROW_WEIGHTS].buf;
    job->scores = a[SCORES].buf, job->sums = a[SUMS].buf;
    if (job->depth < 0 || a[PANELS].shape[1] != job->depth + 1 || job->rows % GROUP || job->outputs % GROUP)
        return 0;
    if (!a[SCORES].obj)
        return has_shape(&a[TILE], job->rows, job->centres);
    return has_shape(&a[TILE], BLOCK, job->centres) && has_shape(&a[SCORES], job->rows, job->outputs) &&
           (!a[WEIGHTS].obj || has_shape(&a[WEIGHTS], job->outputs, job->centres)) &&
           (!a[SUMS].obj ||
            (has_shape(&a[SUMS], job->outputs, job->centres) && has_shape(&a[ROW_WEIGHTS], job->rows, 1)));
}

static PyObject *evaluate(PyObject *Py_UNUSED(module), PyObject *args)
{
    Job job = {0};
    int set, ok = 1;
    PyObject *given[ARRAYS] = {0};
    Py_buffer arrays[ARRAYS] = {{0}};
    if (!PyArg_ParseTuple(args, "ipdOOO|OOOO", &set, &job.laplace, &job.near, &given[POINTS], &given[PANELS],
                          &given[TILE], &given[WEIGHTS], &given[ROW_WEIGHTS], &given[SCORES], &given[SUMS]))
        return NULL;
    for (int i = 0; ok && i < ARRAYS; i++) {
        int writable = i == TILE || i == SCORES || i == SUMS ? PyBUF_WRITABLE : 0;
        if (given[i] && given[i] != Py_None)
            ok = !PyObject_GetBuffer(given[i], &arrays[i], PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | writable);
    }
    if (ok && !(ok = set >= 0 && set < usable_sets() && describe(&job, arrays)))
        PyErr_SetString(PyExc_ValueError, "the arrays' shapes or types, or the instruction set, do not fit");
    if (ok) {
        const Loops *loops = SETS[set].loops[arrays[POINTS].format[0] == 'd'];
        run(arrays[SCORES].obj ? loops->products : loops->values, &job);
    }
    for (int i = 0; i < ARRAYS; i++)
        PyBuffer_Release(&arrays[i]);
    return ok ? Py_BuildValue("") : NULL;
}

static PyObject *instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    PyObject *names = PyTuple_New(usable_sets());
    for (int i = 0; names && i < usable_sets(); i++) {
        PyObject *name = PyUnicode_FromString(SETS[i].name);
        if (!name || PyTuple_SetItem(names, i, name))
            Py_CLEAR(names);
    }
    return names;
}

static PyMethodDef METHODS[] = {
    {"evaluate", evaluate, METH_VARARGS,
     "evaluate(set, laplace, near, points, panels, tile): write the kernel values K to `tile`.\n"
     "evaluate(..., tile, weights, row_weights, scores, sums): scores += K @ weights.T, and then\n"
     "sums += (row_weights * scores).T @ K. Either step is skipped if `weights` or `sums` is None."},
    {"instruction_sets", instruction_sets, METH_NOARGS, "Those that can run here, the fastest last."},
    {0},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_fused", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__fused(void)
{
    restore_float_state();
    PyObject *module = PyModule_Create(&MODULE);
    if (module && (PyModule_AddIntMacro(module, PANEL) || PyModule_AddIntMacro(module, GROUP) ||
                   PyModule_AddIntMacro(module, BLOCK)))
        Py_CLEAR(module);
    return module;
}
