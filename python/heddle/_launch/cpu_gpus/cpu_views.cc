#include "cpu_views.h"

#include <c10/core/CPUAllocator.h>

#include "allocator.h"

namespace heddle::cpu_gpus {
namespace {

at::Tensor Like(const at::Tensor& model, c10::Storage storage, c10::DispatchKey key) {
  c10::DispatchKeySet keys(key);
  if (model._is_zerotensor()) keys = keys.add(c10::DispatchKey::ZeroTensor);  // It has no data.
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, model.dtype());
  c10::TensorImpl& made = *tensor.unsafeGetTensorImpl();
  made.set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
  made._set_conj(model.is_conj());
  made._set_neg(model.is_neg());
  return tensor;
}

}  // namespace

c10::Storage CpuViews::ViewOf(const c10::Storage& on_gpu) {
  for (const auto& known : storages_) {
    if (known.on_gpu.is_alias_of(on_gpu)) return known.on_cpu;
  }
  const c10::Storage on_cpu(c10::Storage::use_byte_size_t(), on_gpu.nbytes(),
                            c10::DataPtr(on_gpu.mutable_data(), c10::kCPU), c10::GetCPUAllocator(),
                            /*resizable=*/true);
  return storages_.emplace_back(Pair<c10::Storage>{on_gpu, on_cpu}).on_cpu;
}

at::Tensor CpuViews::Of(const at::Tensor& on_gpu) {
  for (const auto& known : tensors_) {
    if (known.on_gpu.is_same(on_gpu)) return known.on_cpu;
  }
  // FSDP frees storages and keeps their tensors, and a kernel would crash on one.
  TORCH_CHECK(on_gpu.numel() == 0 || on_gpu.storage().nbytes() > 0,
              "CUDA error: an illegal memory access: the tensor's storage has been freed");
  tensors_.push_back({on_gpu, Like(on_gpu, ViewOf(on_gpu.storage()), c10::DispatchKey::CPU)});
  return tensors_.back().on_cpu;
}

c10::Storage CpuViews::ToGpu(const c10::Storage& on_cpu, c10::Device gpu) {
  for (const auto& known : storages_) {
    if (known.on_cpu.is_alias_of(on_cpu)) return known.on_gpu;
  }
  const c10::Storage on_gpu(c10::Storage::use_byte_size_t(), on_cpu.nbytes(), Adopt(on_cpu, gpu),
                            GpuAllocator(), /*resizable=*/true);
  return storages_.emplace_back(Pair<c10::Storage>{on_gpu, on_cpu}).on_gpu;
}

void CpuViews::WriteBack() {
  for (const auto& [on_gpu, on_cpu] : storages_) {
    if (on_gpu.data() == on_cpu.data()) continue;
    on_gpu.set_data_ptr_noswap(Adopt(on_cpu, on_gpu.device()));
    on_gpu.set_nbytes(on_cpu.nbytes());
  }
  for (const auto& [on_gpu, on_cpu] : tensors_) {
    c10::TensorImpl& own = *on_gpu.unsafeGetTensorImpl();
    c10::Storage storage = ToGpu(on_cpu.storage(), on_gpu.device());
    if (!storage.is_alias_of(own.storage())) own.set_storage_keep_dtype(std::move(storage));
    if (own.sizes() != on_cpu.sizes() || own.strides() != on_cpu.strides() ||
        own.storage_offset() != on_cpu.storage_offset())
      own.set_sizes_and_strides(on_cpu.sizes(), on_cpu.strides(), on_cpu.storage_offset());
  }
}

at::Tensor CpuViews::ToGpu(const at::Tensor& result, c10::Device gpu) {
  for (const auto& known : tensors_) {
    if (known.on_cpu.is_same(result)) return known.on_gpu;
  }
  return Like(result, ToGpu(result.storage(), gpu), c10::DispatchKey::CUDA);
}

}  // namespace heddle::cpu_gpus
