// Skips large operators, and keeps a journal of what a GPU would have done. Its lines are:
//   + address bytes site     an allocation
//   - address
//   !                        the GPU would have run out of memory
//   k name kind flops bytes  a kernel

#include "dry_run.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <mutex>
#include <set>

#include "allocator.h"
#include "boxed.h"
#include "devices.h"
#include "operator_work.h"
#include "result_forms.h"
#include "sparse_memory.h"

namespace heddle::cpu_gpus {
namespace {

// Integers steer a script, as indices, masks and counts do, so far more of them are computed.
constexpr int64_t kMostRealFloats = 1 << 15;
constexpr int64_t kMostRealIntegerBytes = 32 << 20;
constexpr int64_t kMostRealFloatsOnHost = 1 << 18;

// A build without CUDA composes these of other operators, which would take more memory.
const Names kFusedByCuda = {"aten::_fused_rms_norm", "aten::_grouped_mm", "aten::_scaled_mm_v2",
                            "aten::_chunk_cat", "aten::split_with_sizes_copy"};
// Scripts build their models on the host with these.
const Names kInitialisers = {"aten::uniform_", "aten::normal_", "aten::fill_",
                             "aten::zero_",    "aten::copy_",   "aten::erfinv_",
                             "aten::clamp_",   "aten::mul_",    "aten::add_"};
// Their indices are spread evenly, so that a router's experts get equal shares.
const Names kChoosers = {"aten::topk", "aten::sort", "aten::argmax", "aten::max",
                         "aten::multinomial"};

struct Journal {
  template <typename... Words>
  void Add(const Words&... words) {
    const std::string line = (c10::str(words, ' ') + ...);
    const std::lock_guard lock(mutex);
    text += line + '\n';
  }

  std::mutex mutex;
  std::string text;
};

Journal* journal = nullptr;
int64_t gemm_workspace_bytes = 0;
thread_local bool is_within_kernel = false;
thread_local bool is_muted = false;

class Setting {
 public:
  Setting(bool& flag, bool value) : flag_(flag), earlier_(std::exchange(flag, value)) {}
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { flag_ = earlier_; }

 private:
  bool& flag_;
  bool earlier_;
};

bool IsLarge(const at::Tensor& tensor) {
  return tensor.is_floating_point() || tensor.is_complex()
             ? tensor.numel() > kMostRealFloats
             : tensor.numel() * tensor.element_size() > kMostRealIntegerBytes;
}

bool HasLarge(const std::vector<at::Tensor>& tensors) {
  return std::any_of(tensors.begin(), tensors.end(), IsLarge);
}

// Whether all that it returns are arguments, whose forms stay.
bool WorksInPlace(const c10::FunctionSchema& schema) {
  return schema.name().ends_with('_') &&
         std::all_of(schema.returns().begin(), schema.returns().end(), IsWritten) &&
         schema.returns().size() <= 1;
}

// What a script may go on to read must be finite, and in range as an index.
void MakeUp(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
            const at::Tensor& result) {
  if (IsLarge(result)) return;
  const Setting uncounted(AllocatesUncounted(), true);
  if (result.scalar_type() == at::kLong && IsAmong(kChoosers, schema.name())) {
    const at::Tensor& values = arguments[0].toTensor();
    const std::optional<int> dim = schema.argumentIndexWithName("dim");
    const int64_t choices =
        values.size(dim && arguments[*dim].isInt() ? arguments[*dim].toInt() : -1);
    result.copy_(at::arange(result.numel()).remainder(choices).view(result.sizes()));
  } else {
    result.fill_(result.is_floating_point() ? 1 : 0);
  }
}

// cuBLAS has a handle for each thread, and PyTorch gives that a workspace on each stream.
void TakeGemmWorkspace() {
  thread_local std::set<c10::StreamId> streams;
  const Setting counted(AllocatesUncounted(), false);
  if (streams.insert(CurrentStream(Resolve(c10::kCUDA))).second)
    GpuAllocator()->allocate(gemm_workspace_bytes).release_context();
}

class DryKernel final : public c10::OperatorKernel {
 public:
  explicit DryKernel(c10::SafeKernelFunction real) : real_(std::move(real)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    if (is_within_kernel) return real_.callBoxed(op, keys, stack);
    const Setting within(is_within_kernel, true);
    const c10::FunctionSchema& schema = op.schema();
    const size_t first = stack->size() - schema.arguments().size();
    const std::vector<c10::IValue> arguments =
        torch::jit::last(*stack, schema.arguments().size()).vec();
    if (std::optional<std::vector<c10::IValue>> results = Skip(op, arguments)) {
      stack->resize(first);
      stack->insert(stack->end(), results->begin(), results->end());
    } else {
      real_.callBoxed(op, keys, stack);
    }
    const OperatorWork work =
        WorkOf(schema, arguments, torch::jit::last(*stack, stack->size() - first));
    if (work.kind.starts_with("gemm")) TakeGemmWorkspace();
    if (work.scratch_bytes > 0) GpuAllocator()->allocate(work.scratch_bytes);
    if (!work.kind.empty() && !is_muted)
      journal->Add('k', schema.name(), work.kind, work.flops, work.bytes);
  }

 private:
  // Nothing if the operator has to run.
  static std::optional<std::vector<c10::IValue>> Skip(const c10::OperatorHandle& op,
                                                      const std::vector<c10::IValue>& arguments) {
    const c10::FunctionSchema& schema = op.schema();
    if (schema.name().starts_with("aten::empty")) return std::nullopt;
    const std::vector<at::Tensor> given = TensorsIn(arguments);
    if (WorksInPlace(schema)) {
      if (!HasLarge(given)) return std::nullopt;
      return std::vector(schema.returns().size(), arguments[0]);
    }
    const ResultForms* forms = FormsOf(op, arguments);
    if (forms == nullptr || !(HasLarge(given) || HasLarge(TensorsIn(forms->results))))
      return std::nullopt;
    std::vector<c10::IValue> results = Realise(*forms, given);
    for (const at::Tensor& result : TensorsIn(results)) MakeUp(schema, arguments, result);
    return results;
  }

  c10::SafeKernelFunction real_;
};

class HostKernel final : public c10::OperatorKernel {
 public:
  explicit HostKernel(c10::SafeKernelFunction real) : real_(std::move(real)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const size_t count = op.schema().arguments().size();
    const at::Tensor& own = torch::jit::peek(*stack, 0, count).toTensor();
    if (!own.is_floating_point() || own.numel() <= kMostRealFloatsOnHost)
      return real_.callBoxed(op, keys, stack);
    torch::jit::drop(*stack, count - 1);
  }

 private:
  c10::SafeKernelFunction real_;
};

template <typename Kernel>
void Wrap(const c10::OperatorHandle& op, c10::DispatchKey key) {
  // A library's kernels last as long as it does.
  static auto& aten = *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
  aten.impl(c10::toString(op.operator_name()).c_str(),
            torch::CppFunction::makeFromBoxedFunctor(
                std::make_unique<Kernel>(op.getComputedKernelForDispatchKey(key))));
}

void WrapKernels() {
  const Silence silence;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || ChangesOnlyForm(op->schema()) ||
        IsAmong({"aten::record_stream", "aten::set_", "aten::_fused_sdp_choice"}, name.name))
      continue;
    if (!op->hasComputedKernelForDispatchKey(c10::DispatchKey::CUDA)) continue;
    if (op->hasKernelForDispatchKey(c10::DispatchKey::CUDA) || IsAmong(kFusedByCuda, name.name) ||
        name.name.starts_with("aten::_foreach_"))
      Wrap<DryKernel>(*op, c10::DispatchKey::CUDA);
    if (IsAmong(kInitialisers, name.name)) Wrap<HostKernel>(*op, c10::DispatchKey::CPU);
  }
}

void StartDryRun(int (*current_site)(), int64_t workspace_bytes) {
  journal = new Journal;
  gemm_workspace_bytes = workspace_bytes;
  UseSparseMemory();
  WrapKernels();
  Memory().on_exhaustion = [] { journal->Add('!'); };
  Memory().on_change = [current_site](const void* data, int64_t bytes) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    bytes > 0 ? journal->Add('+', address, bytes, current_site()) : journal->Add('-', address);
  };
}

}  // namespace

bool IsSkipped(const at::Tensor& tensor) {
  // The compiler's tensors may have symbolic sizes.
  return journal != nullptr && tensor.sym_numel() > kMostRealFloats;
}

extern "C" {

// NOLINTBEGIN(readability-identifier-naming)

void heddle_start_dry_run(int (*current_site)(), int64_t workspace_bytes) {
  StartDryRun(current_site, workspace_bytes);
}

int64_t heddle_journal_size() {
  const std::lock_guard lock(journal->mutex);
  return std::ssize(journal->text);
}

const char* heddle_journal() { return journal->text.c_str(); }

void heddle_note_kernel(const char* name, const char* kind, double flops, double bytes) {
  journal->Add('k', name, kind, flops, bytes);
}

// For a thread that runs operators which a compiler would have fused.
void heddle_hide(bool kernels, bool memory) {
  is_muted = kernels;
  AllocatesUncounted() = memory;
}

// NOLINTEND(readability-identifier-naming)

}  // extern "C"

}  // namespace heddle::cpu_gpus
