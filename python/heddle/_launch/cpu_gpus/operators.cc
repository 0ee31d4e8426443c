// Gives every operator of PyTorch's a kernel for `cuda`, which runs its kernel for the CPU.

#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <cstring>
#include <set>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "allocator.h"
#include "boxed.h"
#include "cpu_views.h"
#include "devices.h"
#include "dry_run.h"

namespace heddle::cpu_gpus {
namespace {

using c10::DispatchKey;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

// limits.py knows an error for heddle's own by these words.
constexpr const char* kLimit = "heddle's stand-in for a GPU ";

// These have one kernel for all devices, which would then look for CUDA's code.
const Names kAlsoOnCpu = {"aten::copy_", "aten::convolution", "aten::convolution_backward"};
// Parts of the names of operators that take tensors from the host as well.
const Names kTakeHostTensors = {"copy",     "aten::index.", "index_put",      "ctc_loss",
                                "_foreach", "_fused",       "aten::bernoulli"};
// The CPU's kernels keep their sums over a batch in the tensors' own type, and CUDA's in f32. In
// bf16 that puts the gradient of a layer norm's bias 10% off at 4,096 tokens.
const Names kSumInF32 = {"aten::native_layer_norm_backward", "aten::embedding_dense_backward",
                         "aten::nll_loss_forward"};

void RequireOneDevice(const OperatorHandle& op, c10::Device gpu, c10::Device other) {
  if (other == gpu) return;
  const std::string name = c10::toString(op.operator_name());
  const bool may_mix = std::any_of(kTakeHostTensors.begin(), kTakeHostTensors.end(),
                                   [&](auto part) { return name.find(part) != std::string::npos; });
  TORCH_CHECK(may_mix,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              gpu, " and ", other, "! (in ", name, ")");
}

c10::Device GpuOf(const OperatorHandle& op, c10::ArrayRef<IValue> arguments) {
  std::optional<c10::Device> gpu;
  std::optional<c10::Device> other;
  for (IValue argument : arguments) {
    if (argument.isDevice() && argument.toDevice().is_cuda()) return Resolve(argument.toDevice());
    MapTensors(argument, [&](const at::Tensor& tensor) {
      if (!gpu && tensor.is_cuda()) gpu = tensor.device();
      // A number may come as a tensor of the host.
      if (tensor.device() != gpu && (tensor.is_cuda() || tensor.dim() > 0)) other = tensor.device();
      return tensor;
    });
  }
  const c10::Device chosen = Resolve(gpu.value_or(c10::kCUDA));
  RequireOneDevice(op, chosen, other.value_or(chosen));
  return chosen;
}

void Lacks(const OperatorHandle& op, Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, kLimit, "cannot run ", op.operator_name(),
                              ", which has no kernel for the CPU or for such a layout");
}

void RunUnchanged(const OperatorHandle& op, Stack* stack) {
  const IValue& first = *(stack->end() - std::ssize(op.schema().arguments()));
  const c10::OptionalDeviceGuard guard(first.toTensor().device());
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

// Calls the CPU's kernel on the arguments from `first` on.
void CallKernel(const OperatorHandle& op, Stack* stack, size_t first) {
  std::set<at::ScalarType> types;
  if (IsAmong(kSumInF32, op.schema().name()) && op.schema().overload_name().empty()) {
    for (const at::Tensor& one : TensorsIn(c10::ArrayRef<IValue>(*stack).slice(first))) {
      if (one.is_floating_point()) types.insert(one.scalar_type());
    }
  }
  const bool is_narrow = types.size() == 1 && at::isReducedFloatingType(*types.begin());
  const auto convert = [&](at::ScalarType type) {
    for (size_t i = first; i < stack->size(); ++i) {
      MapTensors((*stack)[i], [&](const at::Tensor& one) {
        return one.is_floating_point() ? one.to(type) : one;
      });
    }
  };
  if (is_narrow) convert(at::kFloat);
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  if (is_narrow) convert(*types.begin());
}

void RunOnCpu(const OperatorHandle& op, Stack* stack) {
  const std::vector<c10::Argument>& declared = op.schema().arguments();
  const size_t first = stack->size() - declared.size();
  const c10::Device gpu = GpuOf(op, torch::jit::last(*stack, declared.size()));
  CpuViews views;
  std::vector<at::Tensor> of_host;
  for (size_t i = 0; i < declared.size(); ++i) {
    IValue& argument = (*stack)[first + i];
    if (argument.isDevice()) argument = c10::Device(c10::kCPU);
    if (declared[i].name() == "generator")
      argument = Draw(argument.toOptional<at::Generator>(), gpu);
    MapTensors(argument, [&](const at::Tensor& tensor) {
      return tensor.is_cuda() ? views.Of(tensor) : of_host.emplace_back(tensor);
    });
  }
  try {
    CallKernel(op, stack, first);
  } catch (const c10::Error& error) {
    // GPUs have kernels for more of the narrow types.
    const std::string& reason = error.msg();
    for (const char* words : {"not implemented for 'Half", "not implemented for 'BFloat16",
                              "not implemented for 'Float8", "on the CPU", "on CPU"})
      TORCH_CHECK_NOT_IMPLEMENTED(reason.find(words) == std::string::npos, kLimit,
                                  "says: ", reason);
    throw;
  }
  views.WriteBack();
  for (size_t i = first; i < stack->size(); ++i) {
    MapTensors((*stack)[i], [&](const at::Tensor& result) {
      if (result.layout() != c10::kStrided || result.is_nested() || result.is_quantized())
        Lacks(op, stack);
      const auto is_result = [&](const at::Tensor& given) { return given.is_same(result); };
      return std::any_of(of_host.begin(), of_host.end(), is_result) ? result
                                                                    : views.ToGpu(result, gpu);
    });
  }
}

void DoNothing(const OperatorHandle& op, Stack* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size());
}

std::optional<torch::CppFunction> KernelFor(const OperatorHandle& op) {
  using torch::CppFunction;
  const c10::FunctionSchema& schema = op.schema();
  if (schema.name() == "aten::record_stream")
    return CppFunction::makeFromBoxedFunction<DoNothing>();
  const bool has_own =
      op.hasKernelForDispatchKey(DispatchKey::CPU) || IsAmong(kAlsoOnCpu, schema.name());
  if (!has_own && !op.hasKernelForDispatchKey(DispatchKey::CUDA)) return std::nullopt;
  if (!op.hasComputedKernelForDispatchKey(DispatchKey::CPU))
    return CppFunction::makeFromBoxedFunction<Lacks>();
  // Dropout's CPU kernel only calls other operators, so it too takes any device.
  if (ChangesOnlyForm(schema) || schema.name() == "aten::native_dropout")
    return CppFunction::makeFromBoxedFunction<RunUnchanged>();
  return CppFunction::makeFromBoxedFunction<RunOnCpu>();
}

// PyTorch's own way to resize a GPU's storage calls CUDA.
void ResizeStorage(const c10::Storage& storage, int64_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr data = GpuAllocator()->allocate(bytes);
  if (const size_t kept = std::min<size_t>(bytes, storage.nbytes()))
    std::memcpy(data.get(), storage.data(), kept);
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(bytes);
}

at::Generator DefaultGenerator(int64_t gpu) {
  return at::detail::getCUDAHooks().getDefaultGenerator(static_cast<c10::DeviceIndex>(gpu));
}

// DTensor and context parallelism know only the fused operators, which kernels.py supplies.
int64_t ChooseAttention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                        const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                        std::optional<double> /*scale*/, bool /*is_grouped*/) {
  const at::Context& context = at::globalContext();
  const bool has_mask = mask && mask->defined();
  const bool has_form = query.dim() == 4 && key.dim() == 4 &&
                        query.sym_size(0) == key.sym_size(0) && query.sym_numel() > 0 &&
                        key.sym_numel() > 0 && query.scalar_type() != at::kDouble;
  // CUDA's kernels need whole rows, which a transposed bias such as T5's lacks.
  const bool has_rows = !has_mask || mask->sym_stride(-1) == 1 || mask->sym_size(-1) == 1;
  if (!has_form || !has_rows) return static_cast<int64_t>(at::SDPBackend::math);
  // The CPU's kernel takes less than CUDA's, which does not matter if it will be skipped.
  const bool is_skipped = IsSkipped(query);
  const bool has_one_width = query.sym_size(3) == value.sym_size(3);
  const bool is_grouped = query.sym_size(1) != key.sym_size(1);
  const bool can_fuse =
      is_skipped || (dropout == 0 && has_one_width && !(has_mask && mask->requires_grad()));
  // On a GPU, cuDNN takes what these two do not, such as grouped heads with a mask.
  const bool as_cudnn = is_skipped && query.element_size() == 2 && context.userEnabledCuDNNSDP();
  const bool suits_flash = query.element_size() == 2 && has_one_width &&
                           (!has_mask || (as_cudnn && is_grouped)) &&
                           (!is_causal || query.sym_size(2) == key.sym_size(2));
  at::SDPBackend chosen = at::SDPBackend::math;
  if (can_fuse && suits_flash && context.userEnabledFlashSDP()) {
    chosen = at::SDPBackend::flash_attention;
  } else if (can_fuse && (context.userEnabledMemEfficientSDP() || as_cudnn) && !is_grouped) {
    chosen = at::SDPBackend::efficient_attention;
  }
  return static_cast<int64_t>(chosen);
}

// DDP would time its steps with CUDA's own events, for a log.
struct NoTimer final : c10d::Timer {
  std::optional<int64_t> measureDifference(Event /*start*/, Event /*end*/) override {
    return std::nullopt;
  }
};

void InstallOperators() {
  const Silence silence;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  // A library's kernels last as long as it does.
  static auto& aten =
      *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten") continue;
    if (std::optional<torch::CppFunction> kernel = KernelFor(*op))
      aten.impl(c10::toString(name).c_str(), std::move(*kernel));
  }
  static auto& own =
      *new torch::Library(torch::Library::DEF, "heddle_gpus", std::nullopt, __FILE__, __LINE__);
  own.def("resize_storage", ResizeStorage);
  own.def("default_generator", DefaultGenerator);
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(ChooseAttention);
  c10d::TimerRegistry()->Register(
      c10::kCUDA, [](c10::Device) { return std::make_unique<NoTimer>(); }, c10::REGISTRY_PREFERRED);
}

}  // namespace
}  // namespace heddle::cpu_gpus

extern "C" {

// NOLINTBEGIN(readability-identifier-naming)

void heddle_install_gpus(int count) {
  heddle::cpu_gpus::InstallDevices(count);
  heddle::cpu_gpus::InstallOperators();
}

// NOLINTEND(readability-identifier-naming)

}  // extern "C"
