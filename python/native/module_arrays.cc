#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>

#include "heddle/core/error.h"
#include "heddle/tensor/tensor.h"
#include "python/native/bindings.h"

namespace heddle::python {
namespace {

namespace nb = nanobind;

nb::dlpack::dtype ToDlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::kBF16   ? Code::Bfloat
                    : dtype == DType::kE4M3 ? Code::Float8_E4M3FN
                    : dtype == DType::kE5M2 ? Code::Float8_E5M2
                    : IsFloat(dtype)        ? Code::Float
                    : dtype == DType::kBool ? Code::Bool
                    : IsUnsigned(dtype)     ? Code::UInt
                                            : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
}

DType FromDlpack(nb::dlpack::dtype theirs) {
  for (int ours = 0; ours < kDTypeCount; ++ours) {
    if (ToDlpack(static_cast<DType>(ours)) == theirs) return static_cast<DType>(ours);
  }
  throw UsageError(
      "heddle takes f64, f32, f16, bf16, e4m3, e5m2, i8 to i64, u8 to u64 and bool, and no other "
      "type");
}

// The host for a negative `gpu`. The GIL guards the table.
const LogicalGpu& CallersGpu(int gpu, uintptr_t stream) {
  if (gpu < 0) return LogicalGpu::Host();
  static auto& adopted = *new std::map<std::pair<int, uintptr_t>, LogicalGpu>;
  if (!adopted.contains({gpu, stream})) {
    Device& device = CudaDevice(gpu);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how Python holds a stream.
    adopted.try_emplace({gpu, stream}, device.AdoptStream(reinterpret_cast<void*>(stream)), device);
  }
  return adopted.at({gpu, stream});
}

Tensor Borrow(const nb::ndarray<nb::ro>& array, uintptr_t stream) {
  const bool on_gpu = array.device_type() == nb::device::cuda::value;
  if (!on_gpu && array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value) {
    throw UsageError("heddle takes arrays on the CPU or on a CUDA device");
  }
  auto* data = static_cast<std::byte*>(const_cast<void*>(array.data()));  // Only read.
  return {CallersGpu(on_gpu ? array.device_id() : -1, stream),
          {data, [array](std::byte*) {}},
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          {array.stride_ptr(), array.stride_ptr() + array.ndim()},
          FromDlpack(array.dtype())};
}

// Orders a tensor's own stream with its reader's, at both ends of the loan.
struct Loan {
  Loan(Tensor lent, LogicalGpu to) : tensor(std::move(lent)), reader(std::move(to)) {
    if (tensor.gpu() != reader) reader.stream().Wait(tensor.gpu().stream().Record());
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    try {
      if (tensor.gpu() != reader) tensor.gpu().stream().Wait(reader.stream().Record());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the GPU has failed or shut down.
    }
  }

  Tensor tensor;
  LogicalGpu reader;
};

int GpuIndex(const Tensor& tensor) {
  const DeviceInfo& info = tensor.gpu().device().info();
  return info.kind == DeviceKind::kCuda ? info.index : -1;
}

nb::ndarray<nb::array_api> Lend(const Tensor& tensor, uintptr_t stream) {
  if (tensor.gpu().is_remote()) throw UsageError(tensor.gpu().name() + " is not in this process");
  const int gpu = GpuIndex(tensor);
  const nb::capsule owner(new Loan(tensor, CallersGpu(gpu, stream)),
                          [](void* loan) noexcept { delete static_cast<Loan*>(loan); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return {tensor.data(),
          shape.size(),
          shape.data(),
          owner,
          tensor.strides().data(),
          ToDlpack(tensor.dtype()),
          gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value,
          std::max(gpu, 0)};
}

}  // namespace

void BindArrays(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor").def_prop_ro("gpu", GpuIndex).def("lend", Lend);
  module.def("borrow", Borrow, nb::arg().noconvert(), nb::arg());
}

}  // namespace heddle::python
