#include "operator_work.h"

#include <ATen/Context.h>

#include "boxed.h"

namespace heddle::cpu_gpus {
namespace {

using Tensors = std::vector<at::Tensor>;

// Each list has names without "aten::".
const Names kGemms = {"mm",      "bmm",         "_scaled_mm",        "_scaled_mm_v2",
                      "_int_mm", "_grouped_mm", "_scaled_grouped_mm"};
const Names kGemmsWithAddend = {"addmm", "addmm_", "baddbmm", "baddbmm_", "_addmm_activation"};
const Names kOnlyAllocate = {"empty", "empty_strided", "_efficientzerotensor"};
const Names kOverwrite = {"copy_",      "fill_",   "zero_",          "normal_",       "uniform_",
                          "bernoulli_", "random_", "_foreach_copy_", "_foreach_zero_"};
// These read only the elements that they return.
const Names kGathers = {"index_select", "index", "gather", "nll_loss_forward", "nll_loss_backward"};
// These touch only as many elements of their first argument as their last one has.
const Names kScatters = {"_index_put_impl_", "index_add_", "index_copy_", "scatter_",
                         "scatter_add_"};

double BytesOf(const Tensors& tensors) {
  int64_t bytes = 0;
  for (const at::Tensor& one : tensors) bytes += DistinctElements(one) * one.element_size();
  return static_cast<double>(bytes);
}

double Product(std::initializer_list<int64_t> factors) {
  double product = 1;
  for (const int64_t factor : factors) product *= static_cast<double>(factor);
  return product;
}

std::string_view KindOfProduct(const at::Tensor& operand, bool allows_tf32) {
  switch (operand.element_size()) {
    case 1:
      return "gemm_8";
    case 2:
      return "gemm_16";
    case 4:
      return allows_tf32 ? "gemm_tf32" : "gemm_f32";
    default:
      return "gemm_f32";  // Tensor cores give f64 that rate.
  }
}

bool AllowsTf32(at::Float32Op op) {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, op) ==
         at::Float32Precision::TF32;
}

void CountGemm(const at::Tensor& a, const at::Tensor& b, OperatorWork& work) {
  work.kind = KindOfProduct(a, AllowsTf32(at::Float32Op::MATMUL));
  work.flops =
      a.dim() > b.dim() ? Product({2, b.numel(), a.size(-2)}) : Product({2, a.numel(), b.size(-1)});
  // The fast kernels need rows that begin at multiples of 16 bytes.
  const auto is_aligned = [](int64_t size) { return size % 8 == 0; };
  const auto row_length = [](const at::Tensor& x) { return std::max(x.stride(-1), x.stride(-2)); };
  if (work.kind == "gemm_16" &&
      !(is_aligned(row_length(a)) && is_aligned(row_length(b)) && is_aligned(b.size(-1))))
    work.kind = "gemm_unaligned";
}

void CountAttention(const at::Tensor& query, const at::Tensor& key, bool is_causal,
                    bool has_dropout, bool is_backward, OperatorWork& work) {
  const bool has_cudnn = at::globalContext().userEnabledCuDNNSDP();
  work.kind = query.element_size() > 2 ? "attention_f32"
              : has_cudnn              ? "attention"
                                       : "attention_without_cudnn";
  // Two products, and five in the backward pass, which repeats the first.
  work.flops = Product({is_backward ? 10 : 4, query.numel(), key.size(-2)}) / (is_causal ? 2 : 1);
  // On tensor cores the work for each score weighs more with narrow heads, and with dropout.
  constexpr double kCostOfEither = 1.6;
  if (query.element_size() == 2 && query.size(-1) <= 64) work.flops *= kCostOfEither;
  if (query.element_size() == 2 && has_dropout) work.flops *= kCostOfEither;
  if (!is_backward) return;
  // The query's gradient is summed in f32, and grouped heads get one gradient for each query head.
  work.scratch_bytes = query.numel() * 4;
  if (key.size(1) != query.size(1))
    work.scratch_bytes += 2 * key.numel() / key.size(1) * query.size(1) * key.element_size();
}

// PyTorch's elementwise kernels are fastest if all operands are laid out and typed alike.
std::string_view KindOfLoop(const Tensors& tensors) {
  const at::Tensor* first = nullptr;
  bool casts = false;
  for (const at::Tensor& one : tensors) {
    if (one.dim() == 0) continue;
    if (first == nullptr) first = &one;
    const bool has_form =
        one.sizes() == first->sizes() &&
        (one.strides() == first->strides() || (one.is_contiguous() && first->is_contiguous()));
    if (!has_form || !one.is_non_overlapping_and_dense()) return "strided";
    casts |= one.dtype() != first->dtype() && one.is_floating_point();
  }
  return casts ? "cast" : "streaming";
}

}  // namespace

int64_t DistinctElements(const at::Tensor& tensor) {
  int64_t count = 1;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    count *= tensor.stride(dim) == 0 ? std::min<int64_t>(tensor.size(dim), 1) : tensor.size(dim);
  return count;
}

OperatorWork WorkOf(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                    c10::ArrayRef<c10::IValue> results) {
  const std::string name = schema.name().substr(std::string_view("aten::").size());
  if (IsAmong(kOnlyAllocate, name)) return {};
  if (name == "_local_scalar_dense") return {"to_host"};
  const auto named = [&](const char* wanted) {
    const std::optional<int> index = schema.argumentIndexWithName(wanted);
    return index ? arguments[*index] : c10::IValue();
  };
  const Tensors given = TensorsIn(arguments);
  Tensors written, read;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& declared = schema.arguments()[i];
    const bool is_read = !IsWritten(declared) || !(declared.is_out() || IsAmong(kOverwrite, name));
    for (const at::Tensor& one : TensorsIn(arguments[i])) {
      if (IsWritten(declared)) written.push_back(one);
      if (is_read) read.push_back(one);
    }
  }
  if (written.empty()) written = TensorsIn(results);

  OperatorWork work{.kind = "streaming", .bytes = BytesOf(read) + BytesOf(written)};
  if (IsAmong(kGemms, name)) {
    CountGemm(given[0], given[1], work);
  } else if (IsAmong(kGemmsWithAddend, name)) {
    CountGemm(given[1], given[2], work);
  } else if (name.starts_with("_scaled_dot_product") && named("query").isTensor()) {
    CountAttention(named("query").toTensor(), named("key").toTensor(), named("is_causal").toBool(),
                   named("dropout_p").toDouble() > 0, name.ends_with("backward"), work);
  } else if (name == "convolution" || name == "convolution_backward") {
    const bool is_backward = name != "convolution";
    const at::Tensor weight = named("weight").toTensor();
    const at::Tensor& output = is_backward ? given[0] : written[0];
    const at::Tensor driver = named("transposed").toBool() ? named("input").toTensor() : output;
    const int64_t passes = is_backward ? named("output_mask").toBoolList()[0] ? 2 : 1 : 1;
    work.kind = weight.element_size() == 2        ? "convolution_16"
                : AllowsTf32(at::Float32Op::CONV) ? "convolution_tf32"
                                                  : "gemm_f32";
    work.flops = Product({2, passes, driver.numel(), weight.numel() / weight.size(0)});
  } else if (name == "copy_" && given[0].is_cuda() != given[1].is_cuda()) {
    const bool waits = given[0].is_cpu() && !named("non_blocking").toBool();
    work = {.kind = waits ? "to_host" : "pcie", .bytes = BytesOf(written)};
  } else if (IsAmong(kGathers, name)) {
    work.bytes = (name.ends_with("backward") ? 1 : 2) * BytesOf(written);
  } else if (IsAmong(kScatters, name)) {
    work = {.kind = "strided", .bytes = 3 * BytesOf({given.back()})};
  } else if (!name.starts_with("_foreach") && !name.starts_with("_fused_adam") &&
             !name.starts_with("_fused_sgd")) {
    Tensors all = read;
    all.insert(all.end(), written.begin(), written.end());
    work.kind = KindOfLoop(all);
  }
  return work;
}

}  // namespace heddle::cpu_gpus
