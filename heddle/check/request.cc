#include "heddle/check/request.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/kernels/matmul.h"
#include "heddle/ops/registry.h"

namespace heddle::check {
namespace {

using Kind = harness::KernelFile::Kind;

using Settings = std::vector<harness::Override>;

// Each one is a whole check.
constexpr size_t kMostCombinations = 64;

std::vector<Settings> Combinations(const std::vector<std::string>& vary) {
  std::vector<Settings> all{{}};
  for (const std::string& text : vary) {
    const std::vector<std::string_view> words = Split(text, "=,");
    const auto is_empty = [](std::string_view word) { return Trim(word).empty(); };
    if (Split(text, "=").size() != 2 || text.find(',') < text.find('=') ||
        std::any_of(words.begin(), words.end(), is_empty))
      throw UsageError(fmt::format("--vary: cannot read '{}'. Write num_warps=1,4.", text));
    std::vector<Settings> longer;
    for (const Settings& start : all) {
      for (size_t i = 1; i < words.size(); ++i) {
        longer.push_back(start);
        longer.back().push_back({std::string(Trim(words[0])), std::string(Trim(words[i]))});
      }
    }
    all = std::move(longer);
    if (all.size() > kMostCombinations)
      throw UsageError(fmt::format("--vary may make {} combinations", kMostCombinations));
  }
  return all;
}

void RequireFlagsFitKernel(const CheckOptions& options, std::optional<Kind> kind) {
  if (options.reference.empty() &&
      (!options.arguments.empty() || !options.outputs.empty() || !options.make_inputs.empty()))
    throw UsageError("--arg, --out and --make-inputs go with --reference");
  if (!options.reference.empty() &&
      (!options.op.empty() || options.huge || !options.layout.empty()))
    throw UsageError("--reference goes without --op, --layout and --huge");
  if (!options.problem.empty() && kind != Kind::kPython)
    throw UsageError("--problem needs the answer too, a Python file with the class ModelNew");
  if (!options.problem.empty() &&
      (!options.op.empty() || !options.reference.empty() || !options.call.empty() ||
       !options.mesh.empty() || !options.layout.empty() || !options.inputs.empty() || options.huge))
    throw UsageError(
        "--problem goes without --op, --reference, --call, --mesh, --layout, --inputs and --huge");
  if (kind == Kind::kPython) {
    if (!options.grid.empty() || !options.compiler_flags.empty() ||
        !options.extra_sources.empty() || options.pointers)
      throw UsageError("--grid, --flag, --source and --pointers are for C, C++ and CUDA kernels");
    if (options.op.empty() && options.call.empty() && options.reference.empty() &&
        options.problem.empty())
      throw UsageError("say what the kernel computes, with --op, --reference or --problem");
    return;
  }
  if (!kind && (!options.reference.empty() || !options.vary.empty()))
    throw UsageError("--reference and --vary need a kernel of yours");
  if (kind == Kind::kSharedLibrary && !options.vary.empty())
    throw UsageError("--vary needs the kernel's source");
  if (options.grid.empty() != options.block.empty())
    throw UsageError("--grid and --block go together");
  if (kind != Kind::kSource && !options.grid.empty())
    throw UsageError("--grid needs the kernel's source");
}

std::optional<harness::KernelFile> ParseKernel(const CheckOptions& options) {
  if (options.kernel.empty()) return std::nullopt;
  harness::KernelFile kernel = harness::KernelFile::Parse(options.kernel);
  kernel.problem = options.problem;
  if (!kernel.problem.empty() && kernel.function.empty()) kernel.function = "ModelNew";
  kernel.compiler_flags = options.compiler_flags;
  kernel.extra_sources = options.extra_sources;
  if (!options.grid.empty()) kernel.launch = {options.grid, options.block, options.shared};
  return kernel;
}

ops::SignatureOptions ParseSignature(const CheckOptions& options) {
  ops::SignatureOptions signature{
      .shape = ops::ParseTerms(options.shape, "--shape"),
      .layouts = ops::ParseDimOrders(options.layout),
      .tolerance = compare::UserTolerance::From(options.atol, options.rtol)};
  if (!options.op.empty()) signature.operation = &ops::FindOperation(options.op);
  if (!options.call.empty()) signature.call = ops::Prototype::Parse(options.call);
  if (!options.dtype.empty()) signature.precision = compare::Precision::Parse(options.dtype);
  if (!options.activation.empty()) signature.activation = ParseActivation(options.activation);
  return signature;
}

}  // namespace

Request::Request(const CheckOptions& options)
    : kernel(ParseKernel(options)),
      worker{.program = options.program,
             .python = options.python,
             .device = options.device,
             .pointers = options.pointers,
             .timeout = options.timeout,
             .sanitize = options.sanitize,
             .operation = options.op},
      memory_cap(options.memory_cap),
      inputs(options.inputs),
      save(options.save),
      gradients(options.gradients),
      huge(options.huge),
      thorough(options.thorough),
      time(options.time),
      seed(options.seed),
      as_written(options) {
  RequireFlagsFitKernel(options, kernel ? std::optional(kernel->kind) : std::nullopt);
  signature = ParseSignature(options);
  if (!options.reference.empty())
    reference = Reference::Parse(options.reference, options.arguments, options.outputs);
  if (!options.make_inputs.empty()) {
    const harness::KernelFile maker = harness::KernelFile::Parse(options.make_inputs);
    if (maker.kind != Kind::kPython) throw UsageError("--make-inputs is written file.py:function");
    reference->file.maker_path = maker.path;
    reference->file.maker_function = maker.function;
  }
  if (!options.vary.empty()) combinations = Combinations(options.vary);
  if (!options.mesh.empty()) mesh = MeshShape::Parse(options.mesh);
}

RunFiles Request::Files() const {
  RunFiles files;
  if (kernel) {
    files.Reads(kernel->path);
    files.Reads(kernel->problem);
    for (const Path& source : kernel->extra_sources) files.Reads(source);
    files.ReadsNamedIn(kernel->compiler_flags);
  }
  if (reference) {
    files.Reads(reference->file.path);
    files.Reads(reference->file.maker_path);
  }
  files.Reads(inputs);
  files.Writes(save, OutputKind::kFolder);
  return files;
}

}  // namespace heddle::check
