#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "saxpy.h"

static PyObject *run(PyObject *self, PyObject *args) {
  float a;
  int on_device;
  Py_buffer x, y;
  if (!PyArg_ParseTuple(args, "fy*w*p", &a, &x, &y, &on_device)) return NULL;
  const char *error = "x and y differ in length";
  if (x.len == y.len) error = saxpy(a, x.buf, y.buf, x.len / sizeof(float), on_device);
  PyBuffer_Release(&x);
  PyBuffer_Release(&y);
  if (error) return PyErr_Format(PyExc_RuntimeError, "%s", error);
  Py_RETURN_NONE;
}

static PyObject *backend(PyObject *self, PyObject *unused) {
  return PyUnicode_FromString(saxpy_backend());
}

static PyMethodDef methods[] = {
    {"run", run, METH_VARARGS, "y = a * x + y, in place, on buffers of floats"},
    {"backend", backend, METH_NOARGS, "cuda, hip or cpu"},
    {NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_saxpy", NULL, 0, methods, slots};

PyMODINIT_FUNC PyInit__saxpy(void) { return PyModuleDef_Init(&module); }
