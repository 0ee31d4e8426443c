#pragma once

#include <nanobind/nanobind.h>

namespace heddle::python {

// Tensor, and its exchange with other libraries' arrays by DLPack.
void BindArrays(nanobind::module_& module);
void BindMesh(nanobind::module_& module);

}  // namespace heddle::python
