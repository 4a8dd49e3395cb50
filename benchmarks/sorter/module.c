#include <Python.h>

typedef const char *Check(int);
Check check_int, check_long, check_float, check_double;

static PyObject *check(PyObject *self, PyObject *unused) {
  Check *checks[] = {check_int, check_long, check_float, check_double};
  for (int i = 0; i < 4; i++) {
    const char *error = checks[i](1000);
    if (error) return PyErr_Format(PyExc_RuntimeError, "%s", error);
  }
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"check", check, METH_NOARGS, "Raises unless the GPU sorts right."}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "sorter", NULL, 0, methods};

PyMODINIT_FUNC PyInit_sorter(void) { return PyModuleDef_Init(&module); }
