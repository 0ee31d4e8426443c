#include "heddle/check/signature.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/compile.h"
#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/syntax/roles.h"

namespace heddle::check {
namespace {

using syntax::Node;

// What people call each role and size, in lower case and without underscores.
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"q", "query queries"},
    {"k", "key keys"},
    {"v", "value values"},
    {"out", "o output result y c dst"},
    {"x", "input in inp src"},
    {"w_gate", "gate wg w1 gateweight gateproj"},
    {"w_up", "up wu w3 upweight upproj"},
    {"w_down", "down wd w2 downweight downproj"},
    {"weight", "w gamma g"},
    {"batch", "b bs batchsize batches nbatch"},
    {"seq", "s n t l seqlen seqlenq seqq qlen len tokens"},
    {"heads", "h nh numheads nheads nhead"},
    {"dim", "d hd headdim dhead dk headsize"},
    {"causal", "iscausal mask"},
    {"kv_seq", "seqlenk seqk kvlen seqkv seqlenkv"},
    {"kv_heads", "numkvheads nkvheads hkv"},
    {"scale", "smscale softmaxscale"},
    {"tokens", "m t n rows nrows numrows batch numtokens ntokens"},
    {"hidden", "k h d dim size cols ncols numcols dmodel hiddensize hiddendim"},
    {"inter", "n i f dff ffn intermediate intermediatesize interdim"},
    {"rows", "m nrows numrows"},
    {"cols", "n ncols numcols columns"},
    {"eps", "epsilon"}};

bool Means(const std::string& written, const std::string& name) {
  std::string word = ReplaceAll(Lower(written), "_", "");
  if (word.ends_with("ptr")) word.resize(word.size() - 3);
  return word == ReplaceAll(name, "_", "") ||
         std::any_of(std::begin(kAliases), std::end(kAliases), [&](const auto& aliases) {
           return aliases.first == name &&
                  Contains(fmt::format(" {} ", aliases.second), " " + word + " ");
         });
}

std::string_view DTypeOf(const std::string& type) {
  if (Contains(type, "bfloat16")) return "bf16";
  if (Contains(type, "half") || Contains(type, "Float16") || Contains(type, "fp16")) return "f16";
  if (type == "double") return "f64";
  return type == "int16_t" || type == "short" ? "i16"
         : type == "int8_t"                   ? "i8"
         : type == "float"                    ? "f32"
                                              : "";
}

// The signature as a call of `operation`, or "" if a parameter means nothing there.
std::string AsCall(const Signature& signature, const Operation& operation,
                   std::string_view common_dtype) {
  const OperationSpec& spec = operation.spec();
  std::vector<std::string> tensors;
  std::vector<std::string> scalars{"stream"};
  for (const Role& role : spec.roles) tensors.push_back(role.name);
  for (const SizeSpec& size : spec.sizes) scalars.push_back(size.name);
  for (const Setting& setting : spec.settings) scalars.push_back(setting.name);
  std::vector<std::string> words;
  std::set<std::string> named;
  for (const Signature::Parameter& parameter : signature.parameters) {
    std::vector<std::string>& open =
        parameter.is_pointer && !Means(parameter.name, "stream") ? tensors : scalars;
    const auto meaning = std::find_if(open.begin(), open.end(), [&](const std::string& name) {
      return Means(parameter.name, name);
    });
    if (meaning == open.end()) return {};
    const std::string_view dtype = DTypeOf(parameter.type);
    const bool typed =
        parameter.is_pointer ? !dtype.empty() && dtype != common_dtype : dtype == "f64";
    // The usual call's caps hold here too.
    const size_t cap = spec.default_call.find(" " + *meaning + "<=");
    words.push_back(
        cap != std::string::npos
            ? std::string(Split(std::string_view(spec.default_call).substr(cap + 1), ",)")[0])
            : *meaning + (typed ? fmt::format(":{}", dtype) : ""));
    named.insert(*meaning);
    open.erase(meaning);
  }
  for (const Role& role : operation.RolesFor(named)) {
    if (!named.contains(role.name)) return {};
  }
  return fmt::format("{}({})", signature.symbol, Join(words, ", "));
}

// Whether nothing in the signature speaks against the operation's usual call.
bool MayBeUsualCall(const Signature& signature, const Operation& operation) {
  const Call usual = ParseCall({}, &operation);
  if (signature.parameters.size() != usual.arguments.size()) return false;
  for (size_t i = 0; i < usual.arguments.size(); ++i) {
    const Signature::Parameter& parameter = signature.parameters[i];
    const Argument& argument = usual.arguments[i];
    const bool is_real = parameter.type == "float" || parameter.type == "double";
    const bool has_its_type = parameter.is_pointer
                                  ? argument.kind == Argument::Kind::kTensor &&
                                        !(parameter.is_const && argument.name == "out")
                              : is_real ? argument.kind == Argument::Kind::kSetting
                                        : argument.kind == Argument::Kind::kSize;
    const auto is_meant = [&](const Argument& other) {
      return other.kind == argument.kind && Means(parameter.name, other.name);
    };
    if (!has_its_type || (!is_meant(argument) &&
                          std::any_of(usual.arguments.begin(), usual.arguments.end(), is_meant)))
      return false;
  }
  return true;
}

struct Reading {
  const Signature* signature;
  std::string call;
  std::string_view dtype;
};

// The functions whose parameters can be read as a call, the last in the source first.
std::vector<Reading> Readings(const std::vector<Signature>& signatures,
                              const CheckOptions& options) {
  const bool has_c_function = std::any_of(
      signatures.begin(), signatures.end(),
      [](const Signature& signature) { return !signature.is_mangled && !signature.is_global; });
  std::vector<Reading> readings;
  for (auto signature = signatures.rbegin(); signature != signatures.rend(); ++signature) {
    const auto tensor =
        std::find_if(signature->parameters.begin(), signature->parameters.end(),
                     [](const Signature::Parameter& one) { return one.is_pointer; });
    if (tensor == signature->parameters.end() || signature->is_global == options.grid.empty())
      continue;
    // Beside an extern "C" function, a plain one is a helper.
    if (signature->is_mangled && has_c_function) break;
    const std::string_view dtype = DTypeOf(tensor->type);
    for (const Operation* operation : AllOperations()) {
      if (!options.op.empty() && options.op != operation->spec().name) continue;
      std::string call = AsCall(*signature, *operation, dtype);
      if (call.empty()) continue;
      readings.push_back({&*signature, std::move(call), dtype});
      break;
    }
  }
  const auto is_helper = [](const Reading& reading) { return reading.signature->is_called; };
  if (!std::all_of(readings.begin(), readings.end(), is_helper)) std::erase_if(readings, is_helper);
  return readings;
}

std::string AdviceOnCall(const Signature& signature, const std::string& usual) {
  std::vector<std::string> names;
  for (const Signature::Parameter& parameter : signature.parameters)
    names.push_back(parameter.name);
  return fmt::format(
      "Cannot tell what the parameters of {0}({1}) stand for. Say it with --call '{0}{2}', in the "
      "function's own order{3}.",
      signature.symbol, Join(names, ", "), usual.substr(usual.find('(')),
      signature.is_global ? ", and with --grid and --block" : "");
}

}  // namespace

std::vector<Signature> ExportedFunctions(const Path& source) {
  const syntax::Tree tree(ReadFile(source), syntax::Language::kCpp);
  std::set<std::string, std::less<>> called;
  for (const Node node : tree.nodes()) {
    const Node caller = node.Is("call_expression") ? node.Enclosing("function_definition") : Node();
    if (caller && DeclaredName(caller).text() != "main" &&
        DeclaredName(caller).text() != node["function"].text())
      called.emplace(node["function"].text());
  }
  std::vector<Signature> signatures;
  for (const Node node : tree.nodes()) {
    if (!node.Is("function_definition") ||
        node.Child("storage_class_specifier").text() == "static" || node.Child("__device__"))
      continue;
    Signature signature{.symbol = std::string(DeclaredName(node).text()),
                        .is_global = static_cast<bool>(node.Child("__global__"))};
    signature.is_mangled = !signature.is_global && !node.Enclosing("linkage_specification") &&
                           source.extension() != ".c";
    if (signature.is_mangled &&
        node.Enclosing("namespace_definition", "template_declaration", "field_declaration_list"))
      continue;
    for (const Node parameter : ParametersOf(node)) {
      signature.parameters.push_back(
          {std::string(DeclaredName(parameter).text()), std::string(parameter["type"].text()),
           parameter["declarator"].Is("pointer_declarator", "array_declarator"),
           parameter.Child("type_qualifier").text() == "const"});
    }
    signature.is_called = called.contains(signature.symbol);
    signatures.push_back(std::move(signature));
  }
  std::stable_partition(signatures.begin(), signatures.end(),
                        [](const Signature& signature) { return signature.is_mangled; });
  return signatures;
}

std::string ReadCallFromSource(CheckOptions& options, Progress& progress) {
  if (options.grid.empty() != options.block.empty())
    throw UsageError("--grid and --block go together");
  if (options.kernel.empty() || IsSharedLibrary(options.kernel)) {
    if (!options.grid.empty()) throw UsageError("--grid needs the kernel's source");
    return {};
  }
  std::vector<Signature> signatures = ExportedFunctions(options.kernel);
  const std::string stated = !options.call.empty() || options.op.empty()
                                 ? options.call
                                 : FindOperation(options.op).spec().default_call;
  const std::string symbol(Trim(Split(stated, "(")[0]));
  for (const Signature& signature : signatures) {
    if (signature.symbol != symbol) continue;
    if (signature.is_global && options.grid.empty())
      throw UsageError(fmt::format(
          "{} is a __global__ function, so say how to launch it with --grid and --block", symbol));
    const auto passed = static_cast<size_t>(std::count(stated.begin(), stated.end(), ',') + 1);
    if (signature.parameters.size() > passed && !options.call.empty()) {
      throw UsageError(fmt::format("{} has {} parameters, but --call passes {}", symbol,
                                   signature.parameters.size(), passed));
    }
  }
  if (!options.call.empty()) return {};

  // A function of the usual name is the kernel, whatever else the source holds.
  const auto is_other = [&](const Signature& signature) { return signature.symbol != symbol; };
  const bool has_usual_name = !std::all_of(signatures.begin(), signatures.end(), is_other);
  if (has_usual_name) std::erase_if(signatures, is_other);
  const std::vector<Reading> readings = Readings(signatures, options);
  if (!readings.empty() &&
      readings.front().signature->symbol != readings.back().signature->symbol) {
    throw UsageError(
        fmt::format("{} has several functions that could be the kernel. Name one, with "
                    "--call {} or --call {}.",
                    options.kernel.string(), ShellQuote(readings.back().call),
                    ShellQuote(readings.front().call)));
  }
  if (!readings.empty()) {
    const auto& [signature, call, dtype] = readings[0];
    std::string assumed = call == stated ? "" : " --call " + ShellQuote(options.call = call);
    if (options.dtype.empty() && !dtype.empty() && dtype != "f32")
      assumed += " --dtype " + (options.dtype = dtype);
    if (!assumed.empty()) progress.Notice("Assumed from the source:" + assumed);
    return {};
  }
  if (options.op.empty()) {
    throw UsageError(
        fmt::format("cannot tell what {} computes from the names of its parameters. Say it with "
                    "--op or --call.",
                    options.kernel.string()));
  }
  if (signatures.empty()) return {};
  std::string advice = AdviceOnCall(signatures.back(), stated);
  if (has_usual_name && !MayBeUsualCall(signatures.back(), FindOperation(options.op)))
    throw UsageError(advice);
  if (has_usual_name) return advice;
  // No error yet: the usual symbol may come from a macro or from another source.
  progress.Notice(advice);
  return {};
}

}  // namespace heddle::check
