#include "heddle/kernels/copy.h"

#include <fmt/format.h>

#include <array>

#include "heddle/core/error.h"
#include "heddle/device/cuda_devices.h"
#include "heddle/kernels/backend.h"

namespace heddle {
namespace {

// Both are contiguous and of one type.
void CopyBytes(const Tensor& source, const Tensor& destination) {
  const Device& from = source.gpu().device();
  const Device& to = destination.gpu().device();
  const bool from_gpu = from.kind() == DeviceKind::kCuda;
  const bool between_gpus =
      from_gpu && to.kind() == DeviceKind::kCuda && from.info().index != to.info().index;
  // Only a GPU's stream can reach both kinds of memory.
  Stream& leader = (from_gpu ? source : destination).gpu().stream();
  const std::array streams{&source.gpu().stream(), &destination.gpu().stream()};
  EnqueueJointly(leader, streams, [&] {
    if (between_gpus) {
      CopyBetweenGpus(leader, destination.data(), to, source.data(), from, source.bytes());
    } else {
      leader.CopyBytes(destination.data(), source.data(), source.bytes());
    }
  });
}

// Both are on one physical device and of one type.
void CopyStrided(const Tensor& source, const Tensor& destination) {
  const Transfer transfer{.loop = {source.shape(), {&source.strides(), &destination.strides()}},
                          .first = {0, 1},
                          .count = {1, 1}};
  const LogicalGpu& gpu = destination.gpu();
  EnqueueJointly(gpu.stream(), std::array{&source.gpu().stream()}, [&] {
    BackendOf(gpu).transfer(gpu, {.dtype = source.dtype(),
                                  .pointers = {source.data(), destination.data()},
                                  .transfers = {transfer}});
  });
}

}  // namespace

void Copy(const Tensor& source, const Tensor& destination) {
  if (source.shape() != destination.shape()) {
    throw UsageError(
        fmt::format("Copy: cannot copy {} into {}", source.Describe(), destination.Describe()));
  }
  if (source.numel() == 0 || destination.gpu().is_remote()) return;
  if (source.gpu().is_remote()) {
    throw UsageError(
        fmt::format("Copy: cannot read {} of {}. Only a collective, such as DTensor::Gather, "
                    "crosses processes.",
                    source.Describe(), source.gpu().name()));
  }
  if (source.dtype() != destination.dtype()) {
    MapInto(UnaryOp::kIdentity, To(source, destination.gpu()), destination);
  } else if (source.is_contiguous() && destination.is_contiguous()) {
    CopyBytes(source, destination);
  } else if (&source.gpu().device() == &destination.gpu().device()) {
    CopyStrided(source, destination);
  } else if (!source.is_contiguous()) {
    Copy(Contiguous(source), destination);
  } else {
    Copy(To(source, destination.gpu()), destination);
  }
}

Tensor Clone(const Tensor& tensor, const LogicalGpu& gpu) {
  Tensor copy(gpu, tensor.shape(), tensor.dtype());
  Copy(tensor, copy);
  return copy;
}

Tensor To(const Tensor& tensor, const LogicalGpu& gpu) {
  return tensor.gpu() == gpu ? tensor : Clone(tensor, gpu);
}

Tensor Cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor cast(tensor.gpu(), tensor.shape(), dtype);
  Copy(tensor, cast);
  return cast;
}

Tensor Contiguous(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : Clone(tensor, tensor.gpu());
}

Tensor FromValues(const LogicalGpu& gpu, const Shape& shape, DType dtype,
                  std::span<const double> values) {
  if (NumElements(shape) != std::ssize(values)) {
    throw UsageError(
        fmt::format("FromValues: {} values do not fill {}", values.size(), FormatShape(shape)));
  }
  auto* data = const_cast<double*>(values.data());  // Only read.
  return Clone(Cast(Tensor::Borrow(LogicalGpu::Host(), data, shape, DType::kF64), dtype), gpu);
}

std::vector<double> ToValues(const Tensor& tensor) {
  std::vector<double> values(tensor.numel());
  // An empty copy would not wait, and so would hide a failure of the stream.
  if (values.empty()) tensor.gpu().stream().Synchronize();
  Copy(tensor, Tensor::Borrow(LogicalGpu::Host(), values.data(), tensor.shape(), DType::kF64));
  return values;
}

}  // namespace heddle
