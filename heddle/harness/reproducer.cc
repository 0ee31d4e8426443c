#include "heddle/harness/reproducer.h"

#include <fmt/format.h>

#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/harness/generated_code.h"

namespace heddle::harness {
namespace {

constexpr std::string_view kReproducer =
    R"(// Runs the kernel on inputs.safetensors, and compares it with expected.safetensors.
// In this folder: {compile} && ./reproduce
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

{source}

static char* Load(const char* file, long offset, long bytes) {{
  char* data = nullptr;
  {allocate};
  std::memset(data, 0xff, bytes + (2 << 20));  // NaN, around the tensor too.
  std::FILE* in = file == nullptr ? nullptr : std::fopen(file, "rb");
  if (file != nullptr && (in == nullptr || std::fseek(in, offset, SEEK_SET) != 0 || std::fread(data + (1 << 20), bytes, 1, in) != 1)) std::abort();
  return data + (1 << 20);
}}

struct Pointer {{
  char* data;
  template <typename T> operator T*() const {{ return (T*)data; }}
}};

static double ValueAt(const char* out, long i) {{
  {decode}
}}

int main() {{
{loads}  {symbol}({arguments});
  {wait}long bad = 0;
  for (long i = 0; i < {count}; ++i) {{
    const double wanted = ((double*)expected_)[i];
    if (std::fabs(ValueAt(out, i) - wanted) <= ((double*)tolerance_)[i] ||
        ValueAt(out, i) == wanted || std::isinf(((double*)tolerance_)[i])) continue;
    if (bad++ < 10) std::printf("out[%ld] is %g, expected %g\n", i, ValueAt(out, i), wanted);
  }}
  long stray = 0;
  for (long i = 0; i < 1 << 20; ++i) stray += (out[-1 - i] != '\xff') + (out[{bytes} + i] != '\xff');
  std::printf("%ld of {count} elements are wrong; %ld bytes around them were written\n", bad, stray);
  return bad + stray > 0;
}}
)";

std::string Decoder(DType dtype) {
  if (!IsFloat(dtype))
    return fmt::format("return ((const {}int{}_t*)out)[i];", IsUnsigned(dtype) ? "u" : "",
                       8 * SizeOf(dtype));
  if (dtype == DType::kF64 || dtype == DType::kF32)
    return fmt::format("return ((const {}*)out)[i];", dtype == DType::kF64 ? "double" : "float");
  const int fraction = dtype == DType::kF16    ? 10
                       : dtype == DType::kBF16 ? 7
                       : dtype == DType::kE4M3 ? 3
                                               : 2;
  const int64_t sign = 8 * SizeOf(dtype) - 1;
  const int bias = (1 << (sign - fraction - 1)) - 1;
  // e4m3 keeps finite values under its largest exponent.
  const int first_not_finite = dtype == DType::kE4M3 ? 0x7f : (2 * bias + 1) << fraction;
  return fmt::format(
      "const int bits = ((const uint{4}_t*)out)[i], size = bits % (1 << {2}), exponent = size >> "
      "{0}, "
      "fraction = bits % (1 << {0});\n"
      "  if (size >= {3:#x}) return NAN;\n"
      "  return (bits >> {2} ? -1 : 1) * std::ldexp(fraction + (exponent ? 1 << {0} : 0), "
      "(exponent "
      "? exponent : 1) - {1} - {0});",
      fraction, bias, sign, first_not_finite, sign + 1);
}

std::string Arguments(const ops::Signature& signature, const ops::Problem& problem,
                      bool has_launcher) {
  std::vector<std::string> words;
  for (const ops::Argument& argument : signature.arguments) {
    if (argument.is_hidden && !has_launcher) continue;
    if (argument.kind == ops::Argument::Kind::kNull) {
      words.emplace_back("nullptr");
    } else if (argument.is_pointer()) {
      words.push_back("Pointer{" + argument.name + "_}");
    } else if (argument.is_real()) {
      words.push_back(fmt::format("{:#}", signature.RealValue(argument, problem)));
    } else {
      words.push_back(std::to_string(signature.IntegerValue(argument, problem)));
    }
  }
  return Join(words, ", ");
}

std::string Loads(const ops::Signature& signature, const ops::Problem& problem,
                  const std::vector<SavedTensor>& saved) {
  std::string loads;
  for (const SavedTensor& tensor : saved) {
    loads += fmt::format("  char* {}_ = Load(\"{}\", {}, {});\n", tensor.name, tensor.file,
                         tensor.offset, tensor.bytes);
  }
  const auto allocate = [&](const std::string& name, const Shape& shape, DType dtype) {
    loads += fmt::format("  char* {}_ = Load(nullptr, 0, {});\n", name,
                         NumElements(shape) * SizeOf(dtype));
  };
  for (const ops::Role& role : problem.roles) {
    if (role.is_output() && role.shares.empty())
      allocate(role.name, role.ShapeAt(problem.sizes), role.dtype);
  }
  for (const ops::Argument& argument : signature.arguments) {
    if (argument.kind == ops::Argument::Kind::kBuffer)
      allocate(argument.name, argument.ShapeAt(problem.sizes), argument.dtype);
  }
  return loads + fmt::format("  char* out = {}_;\n", problem.output().Label());
}

}  // namespace

Reproducer ReproducerOf(const KernelFile& kernel, const ops::Signature& signature,
                        DeviceKind device, const ops::Problem& problem,
                        const std::vector<SavedTensor>& saved) {
  const bool cuda = device == DeviceKind::kCuda;
  const std::string file_name = cuda ? "reproduce.cu" : "reproduce.cc";
  const EntryPoint entry = EntryPointOf(kernel, signature);
  std::vector<std::string> compile{cuda ? "nvcc" : "c++",
                                   "-std=c++20",
                                   cuda ? "-arch=native" : "-march=native",
                                   file_name,
                                   "-o",
                                   "reproduce"};
  std::string source;
  if (kernel.kind == KernelFile::Kind::kSharedLibrary) {
    std::vector<std::string> types;
    for (const ops::Argument& argument : signature.arguments) {
      if (!argument.is_hidden) types.emplace_back(TypeOf(argument));
    }
    source = fmt::format("extern \"C\" void {}({});", signature.symbol, Join(types, ", "));
    compile.push_back(std::filesystem::absolute(kernel.path));
  } else {
    const std::string text = ReadFile(kernel.path);
    source = Prelude(kernel.path, text, device) + text + entry.launcher;
    if (Contains(text, "#include \""))
      compile.push_back("-I" + std::filesystem::absolute(kernel.path).parent_path().string());
  }
  for (const Path& extra : kernel.extra_sources)
    compile.push_back(std::filesystem::absolute(extra));
  compile.insert(compile.end(), kernel.compiler_flags.begin(), kernel.compiler_flags.end());
  const int64_t count = NumElements(problem.output_shape());
  const int64_t bytes = count * SizeOf(problem.output().dtype);
  const std::string program = fmt::format(
      kReproducer, fmt::arg("compile", ReplaceAll(ShellJoin(compile), "\n", " ")),
      fmt::arg("source", source), fmt::arg("loads", Loads(signature, problem, saved)),
      fmt::arg("allocate",
               cuda ? "cudaMallocHost(&data, bytes + (2 << 20))"
                    : "data = (char*)std::aligned_alloc(256, (bytes / 256 + 8193) * 256)"),
      fmt::arg("decode", Decoder(problem.output().dtype)), fmt::arg("symbol", entry.symbol),
      fmt::arg("arguments", Arguments(signature, problem, !entry.launcher.empty())),
      fmt::arg("wait", cuda ? "if (cudaDeviceSynchronize() != cudaSuccess) std::abort();\n  " : ""),
      fmt::arg("count", count), fmt::arg("bytes", bytes));
  return {file_name, program};
}

}  // namespace heddle::harness
