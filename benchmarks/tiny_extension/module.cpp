#include <Python.h>
#include <c10/macros/Macros.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny_extension"};

PyMODINIT_FUNC PyInit_tiny_extension() { return PyModuleDef_Init(&definition); }
