// heddle._native. The package's Python files give it its public face.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "heddle/core/text.h"
#include "heddle/diff/tensors.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/matmul.h"
#include "heddle/mesh/ops.h"
#include "python/native/bindings.h"

namespace heddle::python {
namespace {

namespace nb = nanobind;

template <typename T>
void BindKernels(nb::module_& module) {
  module.def(
      "attention",
      [](const T& q, const T& k, const T& v, bool causal, std::optional<double> scale) {
        return Attention(q, k, v, {.causal = causal, .scale = scale});
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
      nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "gated_mlp",
      [](const T& x, const T& w_gate, const T& w_up, const T& w_down,
         const std::string& activation) {
        return GatedMlp(x, w_gate, w_up, w_down, ParseActivation(activation));
      },
      nb::call_guard<nb::gil_scoped_release>());
}

StoredTensor AsStored(const Tensor& tensor) {
  const auto kept = std::make_shared<Tensor>(Contiguous(To(tensor, LogicalGpu::Host())));
  return {.name = "the array",
          .dtype = kept->dtype(),
          .shape = kept->shape(),
          .strides = kept->strides(),
          .data = {kept, kept->data()}};
}

std::pair<std::string, std::string> DiffArrays(const Tensor& actual, const Tensor& expected,
                                               const std::string& axes, const std::string& dtype,
                                               std::optional<double> atol,
                                               std::optional<double> rtol) {
  const DiffReport report = diff::DiffTensors(
      {AsStored(actual)}, {AsStored(expected)},
      diff::Request({actual.Describe(), expected.Describe(), axes, dtype, atol, rtol}));
  return {ToText(report), ToJson(report)};
}

void Translate(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* name, const Error& error) {
    PyErr_SetString(nb::module_::import_("heddle._errors").attr(name).ptr(),
                    ValidUtf8(error.what()).c_str());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const UsageError& error) {
    raise("UsageError", error);
  } catch (const Error& error) {
    raise("Error", error);
  }
}

void Bind(nb::module_& module) {
  nb::register_exception_translator(Translate);
  BindArrays(module);
  BindMesh(module);
  BindKernels<Tensor>(module);
  BindKernels<DTensor>(module);
  module.def("diff", DiffArrays, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg().none(), nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace
}  // namespace heddle::python

NB_MODULE(_native, module) { heddle::python::Bind(module); }
