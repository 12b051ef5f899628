/* Bilinear resizing of 8-bit images, which in numpy takes as long as decoding a JPEG.
 *
 * It does the arithmetic of resize.py in the same order, so the two give the same bits.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* One axis: `count` first sources, then as many second ones; and the weights of the second. */
typedef struct {
    Py_buffer sources, weights;
    Py_ssize_t count;
} Taps;

static int fits(Taps *taps, Py_ssize_t length)
{
    const Py_ssize_t *sources = taps->sources.buf;
    taps->count = taps->weights.len / (Py_ssize_t)sizeof(float);
    if (taps->sources.len != 2 * taps->count * (Py_ssize_t)sizeof *sources)
        return 0;
    for (Py_ssize_t i = 0; i < 2 * taps->count; i++)
        if (sources[i] < 0 || sources[i] >= length)
            return 0;
    return 1;
}

static void interpolate(const unsigned char *image, Py_ssize_t width, const Taps *rows,
                        const Taps *columns, float *restrict out)
{
    const Py_ssize_t *top = rows->sources.buf, *bottom = top + rows->count;
    const Py_ssize_t *left = columns->sources.buf, *right = left + columns->count;
    const float *down = rows->weights.buf, *across = columns->weights.buf;
    for (Py_ssize_t y = 0; y < rows->count; y++) {
        const unsigned char *upper = image + top[y] * width, *lower = image + bottom[y] * width;
        for (Py_ssize_t x = 0; x < columns->count; x++) {
            float above = (upper[right[x]] - upper[left[x]]) * across[x] + upper[left[x]];
            float below = (lower[right[x]] - lower[left[x]]) * across[x] + lower[left[x]];
            *out++ = (below - above) * down[y] + above;
        }
    }
}

static PyObject *resize(PyObject *self, PyObject *args)
{
    Py_buffer image, out;
    Py_ssize_t width;
    Taps rows, columns;
    if (!PyArg_ParseTuple(args, "y*ny*y*y*y*w*", &image, &width, &rows.sources, &rows.weights,
                          &columns.sources, &columns.weights, &out))
        return NULL;
    int valid = width > 0 && fits(&rows, image.len / width) && fits(&columns, width)
                && out.len == rows.count * columns.count * (Py_ssize_t)sizeof(float);
    if (valid) {
        Py_BEGIN_ALLOW_THREADS
        interpolate(image.buf, width, &rows, &columns, out.buf);
        Py_END_ALLOW_THREADS
    }
    Py_buffer *held[] = {&image, &rows.sources, &rows.weights, &columns.sources, &columns.weights,
                         &out};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(held); i++)
        PyBuffer_Release(held[i]);
    if (!valid)
        return PyErr_Format(PyExc_ValueError, "The taps do not fit the image and the output.");
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"resize", resize, METH_VARARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_bilinear", NULL, 0, methods};

PyMODINIT_FUNC PyInit__bilinear(void)
{
    return PyModule_Create(&module);
}
