/* A numpy data allocator (NEP 49) that hands large requests to the arena.
 *
 * It takes the place of numpy's default allocator, so it serves every thread. Small requests, and
 * memory from before that, go to numpy's own. Freeing runs no Python code, since it happens on any
 * thread and inside the garbage collector: it only notes the address.
 */
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <stdint.h>
#include <string.h>

#define BLOCK_ALIGNMENT 4096
#define MAX_ATTEMPTS 4

/* These references are never released, so the arena outlasts the interpreter's modules. */
static PyObject *allocate; /* (size, zeroed) -> an address, None to decline, or 0 to refuse */
static PyObject *dropped;  /* a dict that gets the address of each freed block */
static PyObject *notify;   /* called after each */
static PyObject *sizes;    /* address -> size, for the blocks that numpy has */
static size_t threshold = SIZE_MAX;
static unsigned long main_thread;
static PyDataMemAllocator *numpy_own;

/* numpy may call without the GIL, or with an exception on its way up. */
typedef struct {
    PyGILState_STATE gil;
    PyObject *type, *value, *traceback;
} SavedState;

static SavedState enter_python(void) {
    SavedState saved = {.gil = PyGILState_Ensure()};
    PyErr_Fetch(&saved.type, &saved.value, &saved.traceback);
    return saved;
}

static void leave_python(SavedState saved) {
    PyErr_Restore(saved.type, saved.value, saved.traceback);
    PyGILState_Release(saved.gil);
}

static PyObject *take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

static int raise_now(void *exception) {
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)exception), exception);
    Py_DECREF((PyObject *)exception);
    return -1;
}

/* Have this thread raise the exception when it next runs Python code. Signal handlers run only on
 * the main thread. What interrupts any other thread is a bare class, so nothing is lost there. */
static void raise_later(PyObject *exception) {
    unsigned long thread = PyThread_get_thread_ident();
    if (thread != main_thread || Py_AddPendingCall(raise_now, exception) < 0) {
#if PY_VERSION_HEX >= 0x030C0000
        PyThreadState_SetAsyncExc(thread, (PyObject *)Py_TYPE(exception));
#else
        /* In 3.11 a thread that is just starting has its creator's id, and would get the exception.
         * So set the field, which Python looks at whenever a thread takes the GIL. */
        Py_XSETREF(PyThreadState_Get()->async_exc, Py_NewRef((PyObject *)Py_TYPE(exception)));
        PyEval_RestoreThread(PyEval_SaveThread());
#endif
        Py_DECREF(exception);
    }
}

/* numpy reports every failure as MemoryError, so an interrupt is put off and the call repeated. */
static PyObject *call_allocate(PyObject *length, int zeroed, int attempts) {
    PyObject *answer =
        PyObject_CallFunctionObjArgs(allocate, length, zeroed ? Py_True : Py_False, NULL);
    if (answer != NULL || PyErr_ExceptionMatches(PyExc_RecursionError)) {
        return answer;
    }
    PyObject *exception = take_exception();
    answer = attempts > 1 ? call_allocate(length, zeroed, attempts - 1) : NULL;
    PyErr_Clear();
    raise_later(exception);
    return answer;
}

/* Returns 0 if the arena declines. Otherwise *block is its answer, NULL for a refusal. */
static int ask_arena(size_t size, int zeroed, void **block) {
    if (size < threshold || !Py_IsInitialized()) {
        return 0;
    }
    SavedState saved = enter_python();
    PyObject *length = PyLong_FromSize_t(size);
    PyObject *address = length == NULL ? NULL : call_allocate(length, zeroed, MAX_ATTEMPTS);
    int answered = address != NULL && address != Py_None;
    *block = answered ? PyLong_AsVoidPtr(address) : NULL;
    if (*block != NULL && PyDict_SetItem(sizes, address, length) < 0) {
        *block = NULL;
    }
    Py_XDECREF(address);
    Py_XDECREF(length);
    if (*block != NULL && zeroed) {
        Py_BEGIN_ALLOW_THREADS
        memset(*block, 0, size);
        Py_END_ALLOW_THREADS
    }
    leave_python(saved);
    return answered;
}

static int may_be_block(void *pointer) {
    return pointer != NULL && (uintptr_t)pointer % BLOCK_ALIGNMENT == 0;
}

/* The size of the arena's block at this pointer, or 0 if the memory is numpy's own. */
static size_t block_size(void *pointer) {
    if (!may_be_block(pointer)) {
        return 0;
    }
    SavedState saved = enter_python();
    PyObject *address = PyLong_FromVoidPtr(pointer);
    PyObject *length = address == NULL ? NULL : PyDict_GetItem(sizes, address);
    size_t size = length == NULL ? 0 : PyLong_AsSize_t(length);
    Py_XDECREF(address);
    leave_python(saved);
    return size;
}

static void drop_block(void *block) {
    SavedState saved = enter_python();
    PyObject *address = PyLong_FromVoidPtr(block);
    if (address != NULL && PyDict_DelItem(sizes, address) == 0 &&
        PyDict_SetItem(dropped, address, Py_None) == 0) {
        Py_XDECREF(PyObject_CallOneArg(notify, Py_None));
    }
    Py_XDECREF(address);
    leave_python(saved);
}

static void *hook_malloc(void *context, size_t size) {
    void *block;
    return ask_arena(size, 0, &block) ? block : numpy_own->malloc(numpy_own->ctx, size);
}

static void *hook_calloc(void *context, size_t count, size_t item_size) {
    void *block;
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size)) {
        return NULL;
    }
    return ask_arena(size, 1, &block) ? block : numpy_own->calloc(numpy_own->ctx, count, item_size);
}

static void *hook_realloc(void *context, void *pointer, size_t size) {
    size_t old_size = block_size(pointer);
    if (old_size == 0) {
        return numpy_own->realloc(numpy_own->ctx, pointer, size);
    }
    /* An array that grows bit by bit would be copied every time, so it leaves the arena.
     * numpy's realloc, unlike its malloc, needs no GIL. */
    void *moved = numpy_own->realloc(numpy_own->ctx, NULL, size);
    if (moved != NULL) {
        memcpy(moved, pointer, size < old_size ? size : old_size);
        drop_block(pointer);
    }
    return moved;
}

static void hook_free(void *context, void *pointer, size_t size) {
    if (may_be_block(pointer) && !Py_IsInitialized()) {
        return; /* The process is ending, and the GIL may be gone. */
    }
    if (block_size(pointer) != 0) {
        drop_block(pointer);
    } else {
        numpy_own->free(numpy_own->ctx, pointer, size);
    }
}

static PyDataMem_Handler handler = {
    "zrt_arena", 1, {NULL, hook_malloc, hook_calloc, hook_realloc, hook_free}};

static PyObject *install(PyObject *module, PyObject *args) {
    PyObject *new_allocate, *new_dropped, *new_notify;
    Py_ssize_t from_size;
    if (!PyArg_ParseTuple(args, "OO!Onk", &new_allocate, &PyDict_Type, &new_dropped, &new_notify,
                          &from_size, &main_thread)) {
        return NULL;
    }
    allocate = Py_NewRef(new_allocate);
    dropped = Py_NewRef(new_dropped);
    notify = Py_NewRef(new_notify);
    threshold = (size_t)from_size;
    /* PyDataMem_SetHandler would reach only the calling thread. */
    if (PyCapsule_SetPointer(PyDataMem_DefaultHandler, &handler) < 0) {
        return NULL;
    }
    Py_RETURN_NONE;
}

static PyObject *suspend(PyObject *module, PyObject *unused) {
    threshold = SIZE_MAX;
    Py_RETURN_NONE;
}

/* `array.ctypes.data` costs as much as a system call, and each send needs it. */
static PyObject *address_of(PyObject *module, PyObject *array) {
    if (!PyArray_Check(array)) {
        return PyErr_Format(PyExc_TypeError, "%R is not an array", Py_TYPE(array));
    }
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)array));
}

static PyMethodDef methods[] = {
    {"address_of", address_of, METH_O, "The address of an array's first element."},
    {"install", install, METH_VARARGS, "Have numpy take its large arrays from an arena."},
    {"suspend", suspend, METH_NOARGS, "Take no more arrays from it, until the next install."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_allocator", NULL, -1, methods};

PyMODINIT_FUNC PyInit__allocator(void) {
    import_array();
    if (numpy_own == NULL) {
        PyDataMem_Handler *own = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
        if (own == NULL || (sizes = PyDict_New()) == NULL) {
            return NULL;
        }
        numpy_own = &own->allocator;
    }
    return PyModule_Create(&definition);
}
