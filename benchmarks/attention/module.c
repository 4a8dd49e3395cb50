#include <Python.h>

typedef int Attention(float **tensors, int length, int options);
Attention attention_96, attention_128;

static PyObject *forward(PyObject *self, PyObject *args) {
  unsigned long long addresses[4];
  int head_size, length, options;
  if (!PyArg_ParseTuple(args, "KKKKiii", &addresses[0], &addresses[1], &addresses[2], &addresses[3], &head_size,
                        &length, &options))
    return NULL;
  if (head_size != 96 && head_size != 128) return PyErr_Format(PyExc_ValueError, "no kernel for %d", head_size);

  float *tensors[4];
  for (int i = 0; i < 4; i++) tensors[i] = (float *)addresses[i];
  int error = (head_size == 96 ? attention_96 : attention_128)(tensors, length, options);
  if (error) return PyErr_Format(PyExc_RuntimeError, "CUDA error %d", error);
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"forward", forward, METH_VARARGS, "Takes the addresses of q, k, v and out, then head size, length and options."},
    {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "attention", NULL, 0, methods};

PyMODINIT_FUNC PyInit_attention(void) { return PyModuleDef_Init(&module); }
