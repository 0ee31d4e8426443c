#include "result_forms.h"

#include <ATen/EmptyTensor.h>

#include <mutex>
#include <sstream>
#include <unordered_map>

#include "allocator.h"
#include "boxed.h"

namespace heddle::cpu_gpus {
namespace {

std::string SignatureOf(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  std::ostringstream text;
  text << op.operator_name();
  for (const c10::IValue& argument : arguments) {
    const std::vector<at::Tensor> tensors = TensorsIn(argument);
    for (const at::Tensor& one : tensors)
      text << one.scalar_type() << one.is_cuda() << one.sizes() << one.strides();
    if (tensors.empty() && !argument.isGenerator()) text << argument;
    text << ';';
  }
  return text.str();
}

std::optional<ResultForms> RunOnMeta(const c10::OperatorHandle& op,
                                     c10::ArrayRef<c10::IValue> arguments) {
  ResultForms forms{arguments.vec(), {}};
  for (c10::IValue& argument : forms.results) {
    if (argument.isDevice()) argument = c10::Device(c10::kMeta);
    if (argument.isGenerator()) argument = c10::IValue();
    MapTensors(argument, [&](const at::Tensor& one) {
      const bool is_number = one.is_cpu() && one.dim() == 0;
      return forms.arguments.emplace_back(
          is_number ? one
                    : at::Tensor(at::detail::empty_strided_meta(one.sizes(), one.strides(),
                                                                one.scalar_type())));
    });
  }
  try {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &forms.results);
  } catch (const std::exception&) {
    return std::nullopt;
  }
  return forms;
}

}  // namespace

const ResultForms* FormsOf(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  // Many meta kernels are written in Python, and a model repeats a few hundred calls.
  static auto& known = *new std::unordered_map<std::string, std::optional<ResultForms>>;
  static std::mutex mutex;
  std::string signature = SignatureOf(op, arguments);
  std::unique_lock lock(mutex);
  auto found = known.find(signature);
  if (found == known.end()) {
    lock.unlock();
    std::optional<ResultForms> forms = RunOnMeta(op, arguments);
    lock.lock();
    found = known.emplace(std::move(signature), std::move(forms)).first;
  }
  const std::optional<ResultForms>& forms = found->second;
  return forms ? &*forms : nullptr;
}

std::vector<c10::IValue> Realise(const ResultForms& forms,
                                 const std::vector<at::Tensor>& arguments) {
  std::vector<c10::IValue> results = forms.results;
  for (c10::IValue& result : results) {
    MapTensors(result, [&](const at::Tensor& form) -> at::Tensor {
      for (size_t i = 0; i < arguments.size(); ++i) {
        if (!forms.arguments[i].is_same(form)) continue;
        if (arguments[i].sizes() != form.sizes()) arguments[i].resize_(form.sizes());
        return arguments[i];
      }
      return at::detail::empty_strided_generic(form.sizes(), form.strides(), GpuAllocator(),
                                               c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                               form.scalar_type());
    });
  }
  return results;
}

}  // namespace heddle::cpu_gpus
