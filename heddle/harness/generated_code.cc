#include "heddle/harness/generated_code.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/harness/declarations.h"

namespace heddle::harness {
namespace {

using Kind = ops::Argument::Kind;

std::string LauncherSource(const ops::Signature& signature,
                           const std::optional<LaunchShape>& launch) {
  std::vector<std::string> parameters;
  std::vector<std::string> arguments;
  for (const ops::Argument& argument : signature.arguments) {
    const std::string name =
        argument.kind == Kind::kSize ? argument.name : fmt::format("argument{}", parameters.size());
    parameters.push_back(fmt::format("{} {}", TypeOf(argument), name));
    if (argument.is_hidden) continue;
    arguments.push_back(argument.is_pointer() ? "HeddlePointer{" + name + "}" : name);
  }
  std::string callee = signature.symbol;
  if (launch) {
    callee.clear();
    for (const auto& [size, rule] : signature.rules) {
      if (!rule.passed && rule.built_in)
        callee += fmt::format("[[maybe_unused]] const long {} = {}; ", size, *rule.built_in);
    }
    callee += fmt::format(
        R"([[maybe_unused]] const auto cdiv = [](long a, long b) {{ return (a + b - 1) / b; }};
  cudaFuncSetAttribute({0}, cudaFuncAttributeMaxDynamicSharedMemorySize, ({3}));
  {0}<<<dim3({1}), dim3({2}), ({3})>>>)",
        signature.symbol, launch->grid, launch->block,
        launch->shared_bytes.empty() ? "0" : launch->shared_bytes);
  }
  return fmt::format(R"(
struct HeddlePointer {{ void* data; template <typename T> operator T*() const {{ return static_cast<T*>(data); }} }};
extern "C" void heddle_launch({}) {{
  {}({});
}}
)",
                     Join(parameters, ", "), callee, Join(arguments, ", "));
}

}  // namespace

std::string Prelude(const Path& source, std::string_view text, DeviceKind kind) {
  std::string prelude;
  if (!Contains(text, "#include")) {
    std::vector<std::string_view> headers{"assert.h",  "float.h",  "math.h",
                                          "stdbool.h", "stddef.h", "stdint.h",
                                          "stdio.h",   "stdlib.h", "string.h"};
    if (!IsC(source)) headers.insert(headers.end(), {"algorithm", "cmath", "vector"});
    if (kind == DeviceKind::kCuda)
      headers.insert(headers.end(), {"cuda_fp16.h", "cuda_bf16.h", "mma.h"});
    if (kind == DeviceKind::kCuda && Contains(text, "fp8")) headers.emplace_back("cuda_fp8.h");
    for (const std::string_view header : headers) prelude += fmt::format("#include <{}>\n", header);
    if (kind == DeviceKind::kCuda) prelude += "using namespace nvcuda;\n";
    // Only x86 has this header, and a name such as naive_mm also contains the intrinsics' prefix.
    if (kind != DeviceKind::kCuda && Contains(text, "_mm"))
      prelude += "#if defined(__x86_64__) || defined(__i386__)\n#include <immintrin.h>\n#endif\n";
  }
  if (kind == DeviceKind::kCuda) {
    prelude += fmt::format(R"(extern "C" __attribute__((weak)) const char* {}() {{
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}}
)",
                           kLastErrorSymbol);
  }
  return prelude;
}

bool NeedsLauncher(const KernelFile& kernel, const std::string& symbol) {
  if (kernel.launch || !ops::IsIdentifier(symbol)) return true;
  if (kernel.kind != KernelFile::Kind::kSource) return false;
  return std::ranges::any_of(ExportedFunctions(kernel.path), [&](const Declaration& declaration) {
    return declaration.symbol == symbol && declaration.is_mangled;
  });
}

EntryPoint EntryPointOf(const KernelFile& kernel, const ops::Signature& signature) {
  if (!NeedsLauncher(kernel, signature.symbol)) return {signature.symbol, ""};
  return {"heddle_launch", LauncherSource(signature, kernel.launch)};
}

std::string_view TypeOf(const ops::Argument& argument) {
  if (argument.is_pointer()) return "void*";
  if (!argument.is_real()) return "long";
  return argument.dtype == DType::kF32 ? "float" : "double";
}

}  // namespace heddle::harness
