#include "heddle/harness/infer_call.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/harness/declarations.h"
#include "heddle/ops/registry.h"

namespace heddle::harness {
namespace {

using Parameter = Declaration::Parameter;

// Whether the parameter stands for the operation's tensor, size or setting `name`.
bool Means(const Parameter& parameter, const std::string& name, const ops::Operation& operation) {
  static const std::vector<std::string> kOutputAliases{"o", "output", "result", "y", "c", "dst"};
  constexpr std::string_view kPointerSuffix = "ptr";
  std::string word = ReplaceAll(Lower(parameter.name), "_", "");
  if (word.ends_with(kPointerSuffix)) word.resize(word.size() - kPointerSuffix.size());
  if (word == ReplaceAll(name, "_", "")) return true;
  if (name == "out") return std::ranges::count(kOutputAliases, word) > 0;
  const auto aliases = operation.spec().aliases.find(name);
  return aliases != operation.spec().aliases.end() && std::ranges::count(aliases->second, word) > 0;
}

std::optional<DType> DTypeOf(const std::string& type) {
  if (type.ends_with("fp8_e4m3") || type.ends_with("Float8_e4m3fn")) return DType::kE4M3;
  if (type.ends_with("fp8_e5m2") || type.ends_with("Float8_e5m2")) return DType::kE5M2;
  if (type == "uint32_t" || type == "unsigned" || type == "unsigned int") return DType::kU32;
  if (type == "uint64_t") return DType::kU64;
  if (Contains(type, "bfloat16")) return DType::kBF16;
  if (Contains(type, "half") || Contains(type, "Float16") || Contains(type, "fp16"))
    return DType::kF16;
  if (type == "double") return DType::kF64;
  if (type == "float") return DType::kF32;
  if (type == "int16_t" || type == "short") return DType::kI16;
  if (type == "int8_t") return DType::kI8;
  if (type == "int" || type == "int32_t") return DType::kI32;
  if (type == "long" || type == "long long" || type == "int64_t") return DType::kI64;
  return std::nullopt;
}

// The declaration as a call of `operation`. Nothing if a parameter means nothing there.
std::optional<ops::Prototype> AsCall(const Declaration& declaration, const ops::Operation& plain,
                                     std::optional<DType> common_dtype) {
  const ops::Operation& operation = ops::WithExtras(plain, ops::ExtrasOf(plain));
  const ops::OperationSpec& spec = operation.spec();
  std::vector<std::string> tensors;
  std::vector<std::string> scalars{"stream"};
  for (const ops::Role& role : spec.roles) tensors.push_back(role.name);
  for (const ops::SizeSpec& size : spec.sizes) scalars.push_back(size.name);
  for (const ops::Setting& setting : spec.settings) scalars.push_back(setting.name);
  ops::Prototype call{.symbol = declaration.symbol};
  std::set<std::string> named;
  for (const Parameter& parameter : declaration.parameters) {
    std::vector<std::string>& open =
        parameter.is_pointer && !Means(parameter, "stream", operation) ? tensors : scalars;
    const auto meaning = std::ranges::find_if(
        open, [&](const std::string& name) { return Means(parameter, name, operation); });
    if (meaning == open.end()) return std::nullopt;
    ops::Term term{.name = *meaning};
    const std::optional<DType> dtype = DTypeOf(parameter.type);
    const auto role = std::ranges::find(spec.roles, term.name, &ops::Role::name);
    const bool is_setting = std::ranges::count(spec.settings, term.name, &ops::Setting::name) > 0;
    // Under an fp8 --dtype, a result is f32 unless marked.
    const bool is_float8 = dtype && IsFloat8(*dtype);
    if (role != spec.roles.end() &&
        (dtype != common_dtype || is_float8 || role->is_wide || role->own_dtype))
      term.dtype = dtype;
    // Packed bits are often signed in PyTorch and unsigned in C, and --arg has said which.
    if (role != spec.roles.end() && role->own_dtype && dtype && IsUnsigned(*dtype))
      term.dtype.reset();
    if (is_setting && dtype != DType::kF32) term.dtype = dtype;
    // The usual call's caps hold here too.
    for (const ops::Term& usual : spec.usual_call.terms) {
      if (usual.name == term.name && usual.cap) term = usual;
    }
    call.terms.push_back(term);
    named.insert(term.name);
    open.erase(meaning);
  }
  const bool has_inout =
      std::ranges::count(spec.roles, ops::Access::kInOut, &ops::Role::access) > 0;
  for (const ops::Role& role : ops::WithExtras(plain, named).RolesFor(named)) {
    if (!named.contains(role.name) && !(role.is_output() && has_inout)) return std::nullopt;
  }
  return call;
}

bool HasTypeOf(const Parameter& parameter, const ops::Argument& argument) {
  if (parameter.is_pointer)
    return argument.kind == ops::Argument::Kind::kTensor &&
           !(parameter.is_const && argument.name == "out");
  const bool is_real = parameter.type == "float" || parameter.type == "double";
  return argument.kind == (is_real ? ops::Argument::Kind::kSetting : ops::Argument::Kind::kSize);
}

// Whether nothing in the declaration speaks against the operation's usual call.
bool MayBeUsualCall(const Declaration& declaration, const ops::Operation& operation) {
  const std::vector<ops::Argument> usual = ops::MakeSignature({.operation = &operation}).arguments;
  if (declaration.parameters.size() != usual.size()) return false;
  for (size_t i = 0; i < usual.size(); ++i) {
    const Parameter& parameter = declaration.parameters[i];
    const auto is_meant = [&](const ops::Argument& other) {
      return other.kind == usual[i].kind && Means(parameter, other.name, operation);
    };
    if (!HasTypeOf(parameter, usual[i])) return false;
    if (!is_meant(usual[i]) && std::ranges::any_of(usual, is_meant)) return false;
  }
  return true;
}

struct Reading {
  ops::Prototype call;
  std::optional<DType> dtype;  // Of the first tensor that holds no indices.
  bool is_helper = false;      // Another function of the source calls it.
};

// The functions whose parameters can be read as a call, the last in the source first.
std::vector<Reading> Readings(const std::vector<Declaration>& declarations,
                              const ops::Operation* stated, bool wants_global) {
  const bool has_c_function = std::ranges::any_of(
      declarations, [](const Declaration& one) { return !one.is_mangled && !one.is_global; });
  std::vector<Reading> readings;
  for (auto function = declarations.rbegin(); function != declarations.rend(); ++function) {
    const auto tensor = std::ranges::find_if(function->parameters, [](const Parameter& one) {
      const auto dtype = DTypeOf(one.type);
      return one.is_pointer && dtype != DType::kI32 && dtype != DType::kI64 &&
             dtype != DType::kU32 && dtype != DType::kU64;
    });
    if (tensor == function->parameters.end() || function->is_global != wants_global) continue;
    // Beside an extern "C" function, a plain one is a helper.
    if (function->is_mangled && has_c_function) break;
    const std::optional<DType> dtype = DTypeOf(tensor->type);
    for (const ops::Operation* operation :
         stated != nullptr ? std::vector{stated} : ops::OperationsFor(function->symbol)) {
      const std::optional<ops::Prototype> call = AsCall(*function, *operation, dtype);
      if (!call) continue;
      readings.push_back({*call, dtype, function->is_called});
      break;
    }
  }
  const auto is_helper = [](const Reading& reading) { return reading.is_helper; };
  if (!std::ranges::all_of(readings, is_helper)) std::erase_if(readings, is_helper);
  return readings;
}

std::string AdviceOnCall(const Declaration& declaration, ops::Prototype usual) {
  std::vector<std::string> names;
  for (const Parameter& parameter : declaration.parameters) names.push_back(parameter.name);
  usual.symbol = declaration.symbol;
  return fmt::format(
      "Cannot tell what the parameters of {}({}) stand for. Say it with --call '{}', in the "
      "function's own order{}.",
      declaration.symbol, Join(names, ", "), usual.ToString(),
      declaration.is_global ? ", and with --grid and --block" : "");
}

std::string WhyNotCallable(const Declaration& declaration, const KernelFile& source,
                           const std::optional<ops::Prototype>& call) {
  if (declaration.is_global && !source.launch) {
    return fmt::format(
        "{} is a __global__ function, so say how to launch it with --grid and --block",
        declaration.symbol);
  }
  if (!call || declaration.parameters.size() <= call->terms.size()) return {};
  return fmt::format("{} has {} parameters, but --call passes {}", declaration.symbol,
                     declaration.parameters.size(), call->terms.size());
}

void Adopt(const Reading& reading, const ops::Prototype& usual, ops::SignatureOptions& options,
           Progress& progress) {
  std::string assumed;
  if (reading.call != usual) {
    options.call = reading.call;
    assumed += " --call " + ShellQuote(reading.call.ToString());
  }
  if (!options.precision && reading.dtype && reading.dtype != DType::kF32) {
    options.precision = compare::Precision{*reading.dtype};
    assumed += " --dtype " + options.precision->ToString();
  }
  if (!assumed.empty()) progress.Notice("Assumed from the source:" + assumed);
}

}  // namespace

std::string InferCall(const KernelFile& source, ops::SignatureOptions& options,
                      Progress& progress) {
  std::vector<Declaration> declarations = ExportedFunctions(source.path);
  const ops::Prototype usual =
      options.operation != nullptr ? options.operation->spec().usual_call : ops::Prototype();
  const std::string symbol = options.call.value_or(usual).symbol;
  const auto is_other = [&](const Declaration& one) { return one.symbol != symbol; };
  std::vector<std::string> reasons;
  for (const Declaration& declaration : declarations) {
    if (!is_other(declaration))
      reasons.push_back(WhyNotCallable(declaration, source, options.call));
  }
  // Of several overloads, one that fits is enough.
  if (!reasons.empty() && std::ranges::count(reasons, "") == 0) throw UsageError(reasons[0]);
  if (options.call) return {};

  // A function of the usual name is the kernel, whatever else the source holds.
  const bool has_usual_name = !std::ranges::all_of(declarations, is_other);
  if (has_usual_name) std::erase_if(declarations, is_other);
  const std::vector<Reading> readings =
      Readings(declarations, options.operation, source.launch.has_value());
  if (!readings.empty() && readings.front().call.symbol != readings.back().call.symbol) {
    throw UsageError(fmt::format(
        "{} has several functions that could be the kernel. Name one, with --call {} or --call {}.",
        source.ToString(), ShellQuote(readings.back().call.ToString()),
        ShellQuote(readings.front().call.ToString())));
  }
  if (!readings.empty()) {
    Adopt(readings[0], usual, options, progress);
    return {};
  }
  if (options.operation == nullptr) {
    throw UsageError(
        fmt::format("cannot tell what {} computes from the names of its parameters. Say it with "
                    "--op or --call.",
                    source.ToString()));
  }
  if (declarations.empty()) return {};
  std::string advice = AdviceOnCall(declarations.back(), usual);
  if (has_usual_name && !MayBeUsualCall(declarations.back(), *options.operation))
    throw UsageError(advice);
  if (has_usual_name) return advice;
  // No error yet: the usual symbol may come from a macro or from another source.
  progress.Notice(advice);
  return {};
}

}  // namespace heddle::harness
