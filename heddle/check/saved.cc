#include "heddle/check/saved.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/compile.h"
#include "heddle/check/python/python_kernel.h"
#include "heddle/check/sharding.h"
#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"
#include "heddle/tensor/files.h"

namespace heddle::check {
namespace {

using Named = std::vector<std::pair<std::string, Tensor>>;

constexpr std::string_view kReproducer =
    R"(// Runs the kernel on inputs.safetensors, and compares it with expected.safetensors.
// In this folder: {compile} && ./reproduce
#include <cmath>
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
    const double wanted = ((double*)expected)[i];
    if (std::fabs(ValueAt(out, i) - wanted) <= ((double*)tolerance)[i]) continue;
    if (bad++ < 10) std::printf("out[%ld] is %g, expected %g\n", i, ValueAt(out, i), wanted);
  }}
  long stray = 0;
  for (long i = 0; i < 1 << 20; ++i) stray += (out[-1 - i] != '\xff') + (out[{bytes} + i] != '\xff');
  std::printf("%ld of {count} elements are wrong; %ld bytes around them were written\n", bad, stray);
  return bad + stray > 0;
}}
)";

std::string Decoder(DType dtype) {
  if (dtype == DType::kF64 || dtype == DType::kF32)
    return fmt::format("return ((const {}*)out)[i];", dtype == DType::kF64 ? "double" : "float");
  return fmt::format(
      "const int bits = ((const unsigned short*)out)[i], exponent = (bits & 0x7fff) >> {0}, "
      "fraction = bits % (1 << {0});\n"
      "  if (exponent == 2 * {1} + 1) return NAN;\n"
      "  return (bits >> 15 ? -1 : 1) * std::ldexp(fraction + (exponent ? 1 << {0} : 0), (exponent "
      "? exponent : 1) - {1} - {0});",
      dtype == DType::kF16 ? 10 : 7, dtype == DType::kF16 ? 15 : 127);
}

std::string Arguments(const Call& call, const Problem& problem) {
  using Kind = Argument::Kind;
  std::vector<std::string> words;
  for (const Argument& a : call.arguments) {
    if (a.kind == Kind::kTensor) {
      words.push_back("Pointer{" + a.name + "}");
    } else if (a.kind == Kind::kSetting || a.kind == Kind::kReal) {
      words.push_back(fmt::format(
          "{:#}", a.kind == Kind::kReal ? a.real
                                        : problem.Setting(a.name, call.operation->DefaultSetting(
                                                                      a.name, problem.sizes))));
    } else {
      words.push_back(std::to_string(a.kind == Kind::kSize ? problem.size(a.name) : a.integer));
    }
  }
  return Join(words, ", ");
}

std::string Reproducer(const Call& call, const CheckOptions& options, const Device& device,
                       const Problem& problem, const std::string& loads) {
  const bool cuda = device.kind() == DeviceKind::kCuda;
  std::vector<std::string> compile{cuda ? "nvcc" : "c++",
                                   "-std=c++20",
                                   cuda ? "-arch=native" : "-march=native",
                                   cuda ? "reproduce.cu" : "reproduce.cc",
                                   "-o",
                                   "reproduce"};
  std::string source;
  if (IsSharedLibrary(options.kernel)) {
    std::vector<std::string> types;
    for (const Argument& a : call.arguments) {
      const bool real = a.kind == Argument::Kind::kSetting || a.kind == Argument::Kind::kReal;
      types.emplace_back(a.kind == Argument::Kind::kTensor ? "void*"
                         : !real                           ? "long"
                         : a.dtype == DType::kF32          ? "float"
                                                           : "double");
    }
    source = fmt::format("extern \"C\" void {}({});", call.symbol, Join(types, ", "));
    compile.push_back(std::filesystem::absolute(options.kernel));
  } else {
    const std::string text = ReadFile(options.kernel);
    source = Prelude(options.kernel, text, device.kind()) + text + LauncherSource(call, options);
    if (Contains(text, "#include \""))
      compile.push_back("-I" + std::filesystem::absolute(options.kernel).parent_path().string());
  }
  for (const Path& extra : options.extra_sources)
    compile.push_back(std::filesystem::absolute(extra));
  compile.insert(compile.end(), options.compiler_flags.begin(), options.compiler_flags.end());
  const int64_t count = NumElements(problem.output_shape());
  return fmt::format(
      kReproducer, fmt::arg("compile", ReplaceAll(ShellJoin(compile), "\n", " ")),
      fmt::arg("source", source), fmt::arg("loads", loads),
      fmt::arg("allocate",
               cuda ? "cudaMallocHost(&data, bytes + (2 << 20))"
                    : "data = (char*)std::aligned_alloc(256, (bytes / 256 + 8193) * 256)"),
      fmt::arg("decode", Decoder(problem.output().dtype)), fmt::arg("symbol", EntrySymbol(call)),
      fmt::arg("arguments", Arguments(call, problem)),
      fmt::arg("wait", cuda ? "if (cudaDeviceSynchronize() != cudaSuccess) std::abort();\n  " : ""),
      fmt::arg("count", count), fmt::arg("bytes", count * SizeOf(problem.output().dtype)));
}

const StoredTensor* FindRole(const std::vector<StoredTensor>& tensors, const std::string& role) {
  const auto found = std::find_if(tensors.begin(), tensors.end(),
                                  [&](const StoredTensor& tensor) { return tensor.name == role; });
  return found == tensors.end() ? nullptr : &*found;
}

}  // namespace

std::string DTypeOfInputs(const CheckOptions& options) {
  const std::vector<StoredTensor> tensors = ReadTensors(options.inputs);
  const StoredTensor* first = FindRole(tensors, ParseCall(options).base.roles[0].name);
  // A user's kernel says by its source what it takes, so the file decides only for heddle's own.
  return first != nullptr && options.kernel.empty() ? std::string(Name(first->dtype)) : "";
}

std::optional<Tensor> AdoptInputs(const CheckOptions& options, Call& call) {
  const std::vector<StoredTensor> tensors = ReadTensors(options.inputs);
  const MeshShape mesh = MeshOf(options);
  Inputs inputs;
  for (size_t i = 0; i < call.base.roles.size(); ++i) {
    const Role& role = call.base.roles[i];
    const StoredTensor* stored = FindRole(tensors, role.name);
    if (stored == nullptr && &role == &call.base.output()) break;
    if (stored == nullptr || stored->shape.size() != role.dims.size() ||
        NumElements(stored->shape) == 0) {
      throw UsageError(fmt::format("{} must hold a tensor named {}, with the dims {}",
                                   options.inputs.string(), role.name, Join(role.dims, ", ")));
    }
    std::vector<int> position(role.dims.size());
    for (int dim = 0; dim < std::ssize(position); ++dim) position[call.layouts[i][dim]] = dim;
    inputs.push_back(stored->Load().Permute(position));
    for (int dim = 0; dim < std::ssize(position); ++dim) {
      const int64_t size = inputs.back().size(dim);
      const SizeSpec& spec = *call.operation->FindSize(role.dims[dim]);
      const std::string name =
          call.Follows(spec) && !options.kernel.empty() ? spec.same_as : spec.name;
      SizeRule& rule = call.rules.at(name);
      const int64_t stated = rule.built_in
                                 ? *rule.built_in * Sharding::PartsOf(*call.operation, name, mesh)
                                 : rule.pinned.value_or(size);
      if (stated != size)
        throw UsageError(fmt::format("{} in {} has {}={}, but that is {} elsewhere", role.name,
                                     options.inputs.string(), spec.name, size, stated));
      rule.pinned = size;
      rule.passed |= options.kernel.empty();
    }
  }
  std::optional<Tensor> recorded;
  if (std::ssize(inputs) > call.base.input_count()) recorded = inputs.back();
  for (const StoredTensor& tensor : tensors) {
    if (recorded || !options.kernel.empty() || call.base.IndexOf(tensor.name) >= 0) continue;
    throw UsageError(fmt::format(
        "{} holds '{}', which is no input of {}, and no tensor named out. If it is the result to "
        "judge, name it out; to check a kernel on these inputs, name the kernel.",
        options.inputs.string(), OneLine(tensor.name), call.operation->spec().name));
  }
  inputs.resize(call.base.input_count());
  call.given = std::make_shared<const Inputs>(std::move(inputs));
  return recorded;
}

void RequireFreshFolder(const Path& folder) {
  namespace fs = std::filesystem;
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder) || !fs::is_empty(folder))
    throw UsageError(
        fmt::format("--save needs a new or empty folder, and {} is not one", folder.string()));
  RequireWritable(folder / "inputs.safetensors");
}

void SaveTrial(const Call& call, const CheckOptions& options, Kernel& kernel, Device& device,
               Trial trial) {
  trial.assumed.clear();
  const TrialResult result = Bench(call, kernel, device).Run(trial);
  const Problem& problem = trial.problem;
  const auto stored = [&](const Tensor& tensor, int role) {
    return Clone(tensor.Permute(call.layouts[role]), LogicalGpu::Host());
  };
  const int out = problem.input_count();
  std::string loads;
  const auto save = [&](const std::string& file, const Named& tensors,
                        const std::string& variable = "") {
    std::vector<int64_t> offsets;
    WriteFileAtomically(options.save / file, ToSafetensors(tensors, &offsets));
    for (size_t i = 0; i < tensors.size() && file != "actual.safetensors"; ++i) {
      loads += fmt::format("  char* {} = Load(\"{}\", {}, {});\n",
                           variable.empty() ? tensors[i].first : variable, file, offsets[i],
                           tensors[i].second.bytes());
    }
  };
  Named inputs;
  for (int role = 0; role < out; ++role)
    inputs.emplace_back(problem.roles[role].name, stored(result.inputs[role], role));
  save("inputs.safetensors", inputs);
  if (!result.aborted)
    save("actual.safetensors", {{"out", stored(result.first_piece.actual, out)}});
  save("expected.safetensors", {{"out", stored(result.first_piece.expected, out)}}, "expected");
  save("tolerance.safetensors", {{"out", stored(result.first_piece.tolerance, out)}}, "tolerance");
  if (options.kernel.empty() || IsPythonFunction(options.kernel)) return;
  loads += fmt::format("  char* out = Load(nullptr, 0, {});\n",
                       NumElements(problem.output_shape()) * SizeOf(problem.output().dtype));
  WriteFileAtomically(
      options.save / (device.kind() == DeviceKind::kCuda ? "reproduce.cu" : "reproduce.cc"),
      Reproducer(call, options, device, problem, loads));
}

}  // namespace heddle::check
