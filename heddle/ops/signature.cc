#include "heddle/ops/signature.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/ops/registry.h"

namespace heddle::ops {
namespace {

using Kind = Argument::Kind;

// A call is taken for the operation with the highest score. A tensor that it names counts for more
// than one that it lacks, so that the message about a forgotten tensor is the right operation's.
constexpr int kScoreOfNamed = 2;
constexpr int kScoreOfLacking = -1;

// Throws UsageError if `term` says more than `allowed`, which is the same term without the rest.
void RequireOnly(const Term& term, const Term& allowed) {
  Term extra = term;
  extra.name.clear();
  if (allowed.dtype) extra.dtype.reset();
  if (allowed.value && !term.is_truth_value) extra.value.reset();
  if (extra != Term())
    throw UsageError(fmt::format("'{}' cannot take '{}'", term.name, extra.ToString()));
}

std::set<std::string> NamesOf(const std::vector<Role>& roles) {
  std::set<std::string> names;
  for (const Role& role : roles) names.insert(role.name);
  return names;
}

// The operation whose tensors the call names.
const Operation& InferOperation(const std::string& function, const std::set<std::string>& named) {
  const Operation* best = nullptr;
  int most = 0;
  for (const Operation* operation : OperationsFor(function)) {
    int score = 0;
    for (const std::string& role : NamesOf(operation->RolesFor(named)))
      score += named.contains(role) ? kScoreOfNamed : kScoreOfLacking;
    if (score <= most) continue;
    best = operation;
    most = score;
  }
  if (best != nullptr) return *best;
  std::vector<std::string> calls;
  for (const Operation* operation : AllOperations())
    calls.push_back(operation->spec().usual_call.ToString());
  throw UsageError("--call names the tensors of no operation. The usual calls are\n  " +
                   Join(calls, "\n  "));
}

class Reader {
 public:
  explicit Reader(Signature& signature)
      : signature_(signature), spec_(signature.operation->spec()) {}

  void ReadArgument(const Term& term) {
    Argument& argument = signature_.arguments.emplace_back(Argument{.name = term.name});
    if (!IsIdentifier(term.name) || term.name == "true" || term.name == "false" ||
        term.name == "nullptr") {
      ReadLiteral(term, argument);
    } else if (const int role = signature_.base.IndexOf(term.name); role >= 0) {
      RequireOnly(term, {.dtype = term.dtype});
      argument.kind = Kind::kTensor;
      if (term.dtype) signature_.base.roles[role].dtype = *term.dtype;
    } else if (term.name == "stream") {
      RequireOnly(term, {});
      argument.kind = Kind::kStream;
    } else if (IsSetting(term.name)) {
      argument.kind = Kind::kSetting;
      argument.dtype = RealType(term);
      ReadSetting(term);
    } else {
      argument.kind = Kind::kSize;
      SizeRule& rule = ReadRule(term, "--call");
      rule.passed = true;
      if (term.value) rule.built_in = SizeValue(term.name, *term.value);
    }
  }

  void ReadShape(const Term& term) {
    if (term == Term{term.name} || term.dtype) {
      throw UsageError(fmt::format("--shape: '{}' needs a value, as in seq=100,dim=64", term.name));
    }
    if (IsSetting(term.name)) {
      ReadSetting(term);
      return;
    }
    SizeRule& rule = ReadRule(term, "--shape");
    if (!term.value) return;
    const int64_t value = SizeValue(term.name, *term.value);
    if (rule.pinned.value_or(value) != value || rule.built_in.value_or(value) != value) {
      throw UsageError(fmt::format("{} is given two values", term.name));
    }
    if (!rule.built_in) (rule.passed ? rule.pinned : rule.built_in) = value;
    // What the user asks for by name overrides the cap in the usual call.
    rule.cap = std::max(rule.cap, value);
  }

  // Fills in the sizes that nothing gave, and the layouts that the order of the names implies.
  void Finish() {
    for (const SizeSpec& size : spec_.sizes) {
      SizeRule& rule = signature_.rules[size.name];
      if (rule.cap < rule.multiple)
        throw UsageError(fmt::format("no {} is a multiple of {} and at most {}", size.name,
                                     rule.multiple, rule.cap));
      if (rule.passed || rule.built_in || !size.same_as.empty()) continue;
      if (size.otherwise < 0) {
        throw UsageError(
            fmt::format("the call does not pass {0}, so give it with --shape {0}=N", size.name));
      }
      rule.built_in = size.otherwise;
    }
    for (const Role& role : signature_.base.roles) {
      std::vector<int>& layout = signature_.layouts.emplace_back(role.dims.size());
      std::iota(layout.begin(), layout.end(), 0);
      if (spec_.layout_follows_call) Reorder(role, named_sizes_, layout);
    }
  }

  void ReadLayout(const DimOrder& order) {
    bool used = false;
    for (size_t i = 0; i < signature_.layouts.size(); ++i) {
      const Role& role = signature_.base.roles[i];
      std::vector<int> layout = signature_.layouts[i];
      if ((!order.tensor.empty() && order.tensor != role.name) ||
          order.dims.size() != layout.size() ||
          Reorder(role, order.dims, layout) != order.dims.size())
        continue;
      signature_.layouts[i] = layout;
      used = true;
    }
    if (used) return;
    std::vector<std::string> usual;
    for (const Role& role : signature_.base.roles)
      usual.push_back(role.name + "=" + Join(role.dims, ","));
    throw UsageError(
        fmt::format("--layout: '{}' orders the dims of no tensor. The usual layout is '{}'.",
                    order.ToString(), Join(usual, ";")));
  }

 private:
  bool IsSetting(const std::string& name) const {
    return std::any_of(spec_.settings.begin(), spec_.settings.end(),
                       [&](const Setting& setting) { return setting.name == name; });
  }

  void ReadSetting(const Term& term) {
    RequireOnly(term, {.dtype = term.dtype, .value = term.value});
    if (term.value) signature_.base.settings[term.name] = *term.value;
    if (signature_.base.Setting(term.name, 1) <= 0)
      throw UsageError(term.name + " must be positive");
  }

  static DType RealType(const Term& term) {
    const DType dtype = term.dtype.value_or(DType::kF32);
    if (dtype != DType::kF32 && dtype != DType::kF64)
      throw UsageError(fmt::format("'{}' can be passed as f32 or f64", term.name));
    return dtype;
  }

  static void ReadLiteral(const Term& term, Argument& argument) {
    RequireOnly(term, {.dtype = term.dtype});
    std::string_view text = term.name;
    if (IsIdentifier(text)) {
      argument.integer = text == "true" ? 1 : 0;
      return;
    }
    const bool typed_real = term.dtype && IsFloat(*term.dtype);
    if (!typed_real && text.find_first_of(".eE") == std::string_view::npos) {
      argument.integer = ParseInteger(text, "--call");
      return;
    }
    if (text.ends_with('f')) text.remove_suffix(1);
    argument = {.kind = Kind::kReal,
                .name = term.name,
                .dtype = RealType(term),
                .real = ParseNumber(text, "--call")};
  }

  // Checks a size's own value, or the multiple or the cap that bounds it.
  int64_t SizeValue(const std::string& size, double value, bool is_bound = false) const {
    const bool is_flag = signature_.operation->FindSize(size)->is_flag;
    if (is_flag && (is_bound || (value != 0 && value != 1)))
      throw UsageError(fmt::format("{} is {}, but must be =0 or =1", size, value));
    if (!is_flag && value < 1)
      throw UsageError(fmt::format("{} is {}, but must be at least 1", size, value));
    if (value != std::floor(value))
      throw UsageError(fmt::format("{} is {}, but must be a whole number", size, value));
    if (value > INT_MAX)
      throw UsageError(fmt::format("{}={} overflows the int that a kernel takes", size, value));
    return static_cast<int64_t>(value);
  }

  SizeRule& ReadRule(const Term& term, std::string_view flag) {
    if (signature_.operation->FindSize(term.name) == nullptr) {
      std::vector<std::string> known;
      for (const Role& role : flag == "--call" ? spec_.roles : std::vector<Role>())
        known.push_back(role.name);
      for (const SizeSpec& size : spec_.sizes) known.push_back(size.name);
      for (const Setting& setting : spec_.settings) known.push_back(setting.name);
      throw UsageError(fmt::format("{}: {} has no '{}'. It has {}.", flag, spec_.name, term.name,
                                   Join(known, ", ")));
    }
    if (term.is_truth_value && !signature_.operation->FindSize(term.name)->is_flag)
      throw UsageError(term.name + " is a size, and cannot be true or false");
    // Integers of any width travel alike, so a size's type needs only to be one.
    if (term.dtype && IsFloat(*term.dtype)) throw UsageError(term.name + " is an integer");
    named_sizes_.push_back(term.name);
    SizeRule& rule = signature_.rules[term.name];
    if (term.multiple) rule.multiple = SizeValue(term.name, *term.multiple, /*is_bound=*/true);
    if (term.cap) rule.cap = SizeValue(term.name, *term.cap, /*is_bound=*/true);
    return rule;
  }

  // Puts the dims that `order` names into that order, in the places that they already take, and
  // returns their number. A size also stands for the ones that follow it, as seq does for kv_seq.
  size_t Reorder(const Role& role, const std::vector<std::string>& order,
                 std::vector<int>& layout) const {
    const auto leader = [&](const std::string& size) {
      const SizeSpec* spec = signature_.operation->FindSize(size);
      return spec == nullptr || spec->same_as.empty() ? size : spec->same_as;
    };
    std::vector<int> named;
    for (const std::string& size : order) {
      for (int dim = 0; dim < std::ssize(role.dims); ++dim) {
        if (leader(role.dims[dim]) == leader(size) &&
            std::count(named.begin(), named.end(), dim) == 0)
          named.push_back(dim);
      }
    }
    auto next = named.begin();
    for (int& dim : layout) {
      if (std::count(named.begin(), named.end(), dim) > 0) dim = *next++;
    }
    return named.size();
  }

  Signature& signature_;
  const OperationSpec& spec_;
  std::vector<std::string> named_sizes_;
};

}  // namespace

int64_t SizeRule::Nearest(int64_t wanted) const {
  return std::min(RoundUp(wanted, multiple), cap / multiple * multiple);
}

bool Signature::Follows(const SizeSpec& size) const {
  return !size.same_as.empty() && !rule(size.name).passed && !rule(size.name).built_in;
}

Problem Signature::At(Sizes sizes) const {
  for (const SizeSpec& size : operation->spec().sizes) {
    if (Follows(size)) sizes[size.name] = sizes.at(size.same_as);
  }
  Problem problem = base;
  problem.sizes = std::move(sizes);
  return problem;
}

double Signature::RealValue(const Argument& argument, const Problem& problem) const {
  return argument.kind == Kind::kSetting ? operation->SettingOf(problem, argument.name)
                                         : argument.real;
}

int64_t Signature::IntegerValue(const Argument& argument, const Problem& problem) {
  return argument.kind == Kind::kSize ? problem.size(argument.name) : argument.integer;
}

Signature MakeSignature(const SignatureOptions& options) {
  if (options.operation == nullptr && !options.call)
    throw UsageError("say what the kernel computes, with --op or --call");
  const Prototype& call = options.call ? *options.call : options.operation->spec().usual_call;
  std::set<std::string> named;
  for (const Term& term : call.terms) named.insert(term.name);
  Signature signature{.operation = options.operation != nullptr
                                       ? options.operation
                                       : &InferOperation(call.symbol, named),
                      .symbol = call.symbol,
                      .tolerance = options.tolerance};
  signature.base = {.roles = signature.operation->RolesFor(named),
                    .precision = options.precision.value_or(compare::Precision()),
                    .activation = options.activation};
  for (Role& role : signature.base.roles) {
    if (!named.contains(role.name))
      throw UsageError(fmt::format("--call lacks {}, which {} needs", role.name,
                                   signature.operation->spec().name));
    role.dtype = signature.base.precision.dtype;
  }
  if (!IsFloat(signature.base.output().dtype)) signature.base.roles.back().dtype = DType::kF32;

  Reader reader(signature);
  for (const Term& term : call.terms) reader.ReadArgument(term);
  for (const Term& term : options.shape) reader.ReadShape(term);
  reader.Finish();
  for (const DimOrder& order : options.layouts) reader.ReadLayout(order);

  for (const Role& role : signature.base.roles) {
    if (role.dtype == DType::kBool || role.dtype == DType::kU8 ||
        (&role == &signature.base.output() && !IsFloat(role.dtype))) {
      throw UsageError(fmt::format(
          "{} cannot be {}: inputs are floats or signed integers, and the output is a float",
          role.name, Name(role.dtype)));
    }
  }
  const size_t reals = std::ranges::count_if(signature.arguments, &Argument::is_real);
  if (signature.arguments.size() > Signature::kMostArguments || reals > Signature::kMostReals) {
    throw UsageError(fmt::format("--call may have {} arguments, {} of them reals",
                                 Signature::kMostArguments, Signature::kMostReals));
  }
  return signature;
}

}  // namespace heddle::ops
