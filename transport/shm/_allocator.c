/* A numpy data allocator (NEP 49) that hands large requests to the arena.
 *
 * Small requests go straight to numpy's own allocator. Freeing runs no Python code, since it
 * happens on any thread and inside the garbage collector: it only notes the address.
 */
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <stdint.h>
#include <string.h>

#define BLOCK_ALIGNMENT 4096

typedef struct {
    PyDataMem_Handler handler;
    PyObject *allocate; /* (size, zeroed) -> an address, or 0 to decline; raises to refuse */
    PyObject *dropped;  /* a dict that gets the address of each freed block */
    PyObject *notify;     /* called after each */
    PyObject *sizes;    /* address -> size, for the blocks that numpy has */
    size_t threshold;
} Hook;

static PyDataMemAllocator *numpy_own;

/* numpy may call without the GIL, or with an exception on its way up. */
typedef struct {
    PyGILState_STATE gil;
    PyObject *type, *value, *traceback;
} Visit;

static Visit enter_python(void) {
    Visit visit = {.gil = PyGILState_Ensure()};
    PyErr_Fetch(&visit.type, &visit.value, &visit.traceback);
    return visit;
}

static void leave_python(Visit visit) {
    PyErr_Restore(visit.type, visit.value, visit.traceback);
    PyGILState_Release(visit.gil);
}

/* Returns 0 if the arena declines. Otherwise *block is its answer, NULL for a refusal. */
static int ask_arena(Hook *hook, size_t size, int zeroed, void **block) {
    Visit visit = enter_python();
    PyObject *length = PyLong_FromSize_t(size);
    PyObject *address = length == NULL ? NULL
        : PyObject_CallFunctionObjArgs(hook->allocate, length, zeroed ? Py_True : Py_False, NULL);
    *block = address == NULL ? NULL : PyLong_AsVoidPtr(address);
    int answered = address == NULL || *block != NULL;
    if (*block != NULL && PyDict_SetItem(hook->sizes, address, length) < 0) {
        *block = NULL;
    }
    Py_XDECREF(address);
    Py_XDECREF(length);
    leave_python(visit);
    return answered;
}

/* The size of the arena's block at this pointer, or 0 if the memory is numpy's own. */
static size_t block_size(Hook *hook, void *pointer) {
    if (pointer == NULL || (uintptr_t)pointer % BLOCK_ALIGNMENT != 0) {
        return 0;
    }
    Visit visit = enter_python();
    PyObject *address = PyLong_FromVoidPtr(pointer);
    PyObject *length = address == NULL ? NULL : PyDict_GetItem(hook->sizes, address);
    size_t size = length == NULL ? 0 : PyLong_AsSize_t(length);
    Py_XDECREF(address);
    leave_python(visit);
    return size;
}

static void drop_block(Hook *hook, void *block) {
    Visit visit = enter_python();
    PyObject *address = PyLong_FromVoidPtr(block);
    if (address != NULL && PyDict_DelItem(hook->sizes, address) == 0 &&
        PyDict_SetItem(hook->dropped, address, Py_None) == 0) {
        Py_XDECREF(PyObject_CallOneArg(hook->notify, Py_None));
    }
    Py_XDECREF(address);
    leave_python(visit);
}

static void *hook_malloc(void *context, size_t size) {
    Hook *hook = context;
    void *block;
    if (size >= hook->threshold && ask_arena(hook, size, 0, &block)) {
        return block;
    }
    return numpy_own->malloc(numpy_own->ctx, size);
}

static void *hook_calloc(void *context, size_t count, size_t item_size) {
    Hook *hook = context;
    void *block;
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size)) {
        return NULL;
    }
    if (size >= hook->threshold && ask_arena(hook, size, 1, &block)) {
        return block;
    }
    return numpy_own->calloc(numpy_own->ctx, count, item_size);
}

static void *hook_realloc(void *context, void *pointer, size_t size) {
    Hook *hook = context;
    size_t old_size = block_size(hook, pointer);
    if (old_size == 0) {
        return numpy_own->realloc(numpy_own->ctx, pointer, size);
    }
    /* An array that grows bit by bit would be copied every time, so it leaves the arena.
     * numpy's realloc, unlike its malloc, needs no GIL. */
    void *moved = numpy_own->realloc(numpy_own->ctx, NULL, size);
    if (moved != NULL) {
        memcpy(moved, pointer, size < old_size ? size : old_size);
        drop_block(hook, pointer);
    }
    return moved;
}

static void hook_free(void *context, void *pointer, size_t size) {
    if (block_size(context, pointer) != 0) {
        drop_block(context, pointer);
    } else {
        numpy_own->free(numpy_own->ctx, pointer, size);
    }
}

/* A handler is never freed: arrays use it until the process ends. */
static PyObject *new_handler(PyObject *module, PyObject *args) {
    PyObject *allocate, *dropped, *notify;
    Py_ssize_t threshold;
    if (!PyArg_ParseTuple(args, "OO!On", &allocate, &PyDict_Type, &dropped, &notify, &threshold)) {
        return NULL;
    }
    PyObject *sizes = PyDict_New();
    Hook *hook = sizes == NULL ? NULL : PyMem_RawMalloc(sizeof(Hook));
    if (hook == NULL) {
        Py_XDECREF(sizes);
        return PyErr_NoMemory();
    }
    *hook = (Hook){
        .handler = {"zrt_arena", 1, {hook, hook_malloc, hook_calloc, hook_realloc, hook_free}},
        .allocate = Py_NewRef(allocate),
        .dropped = Py_NewRef(dropped),
        .notify = Py_NewRef(notify),
        .sizes = sizes,
        .threshold = (size_t)threshold,
    };
    return PyCapsule_New(&hook->handler, "mem_handler", NULL);
}

static PyObject *set_handler(PyObject *module, PyObject *handler) {
    PyObject *previous = PyDataMem_SetHandler(handler);
    if (previous == NULL) {
        return NULL;
    }
    Py_DECREF(previous);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"new_handler", new_handler, METH_VARARGS, "Make an allocator over an arena."},
    {"set_handler", set_handler, METH_O, "Have numpy use an allocator on this thread."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_allocator", NULL, -1, methods};

PyMODINIT_FUNC PyInit__allocator(void) {
    import_array();
    PyDataMem_Handler *own = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
    if (own == NULL) {
        return NULL;
    }
    numpy_own = &own->allocator;
    return PyModule_Create(&definition);
}
