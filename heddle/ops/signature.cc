#include "heddle/ops/signature.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <deque>
#include <numeric>
#include <utility>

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

// Each stride is wider than its rows by another multiple of this, which keeps rows aligned for
// vector loads, and shows a kernel that mixes two strides up.
constexpr int64_t kRowPadding = 8;

// Throws UsageError if `term` says more than `allowed`, which is the same term without the rest.
void RequireOnly(const Term& term, const Term& allowed) {
  Term extra = term;
  extra.name.clear();
  extra.expression.reset();
  extra.stride_of.clear();
  if (!allowed.dims.empty()) extra.dims.clear();
  if (allowed.access == term.access) extra.access = Access::kIn;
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

DType WideDType(const compare::Precision& precision) {
  return precision.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
}

// The outputs that a call does not name lie in its inout tensors, in order. What is left in such a
// tensor is then that result, and no output of its own.
void PlaceOutputs(std::vector<Role>& roles, const std::set<std::string>& named,
                  const Prototype& call, const std::string& operation) {
  std::deque<std::string> holders;
  for (const Term& term : call.terms) {
    const auto role = std::ranges::find(roles, term.name, &Role::name);
    if (role == roles.end() || role->is_output()) continue;
    if (term.access == Access::kInOut || role->access == Access::kInOut)
      holders.push_back(term.name);
  }
  std::set<std::string> taken;
  for (Role& role : roles) {
    if (named.contains(role.name)) continue;
    if (role.access == Access::kLeft) {
      role.shares = role.of;
    } else if (role.is_output() && !holders.empty()) {
      role.shares = holders.front();
      taken.insert(role.shares);
      holders.pop_front();
      if (std::ranges::find(roles, role.shares, &Role::name)->dims != role.dims)
        throw UsageError(fmt::format("{} cannot hold {}, whose dims are {}", role.shares, role.name,
                                     Join(role.dims, ", ")));
    } else {
      throw UsageError(fmt::format("--call lacks {}, which {} needs", role.name, operation));
    }
  }
  std::erase_if(roles, [&](const Role& role) {
    return role.access == Access::kLeft && taken.contains(role.of);
  });
  for (const std::string& holder : holders) {
    if (std::ranges::find(roles, holder, &Role::name)->access == Access::kInOut) continue;
    throw UsageError(
        fmt::format("{} is inout, but no result is left for it to hold. If the kernel merely "
                    "changes it, write {}:scratch.",
                    holder, holder));
  }
}

class Reader {
 public:
  explicit Reader(Signature& signature)
      : signature_(signature), spec_(signature.operation->spec()) {}

  void ReadArgument(const Term& term) {
    Argument& argument = signature_.arguments.emplace_back(Argument{.name = term.name});
    if (const int role = signature_.base.IndexOf(term.name); role >= 0) {
      ReadTensor(term, signature_.base.roles[role]);
      argument.kind = Kind::kTensor;
    } else if (!term.dims.empty()) {
      RequireOnly(term, {.dtype = term.dtype, .dims = term.dims, .access = Access::kScratch});
      argument.kind = Kind::kBuffer;
      argument.dtype = term.dtype.value_or(WideDType(signature_.base.precision));
      argument.expressions = term.dims;
    } else if (term.expression) {
      RequireOnly(term, {.dtype = term.dtype});
      if (term.dtype && IsFloat(*term.dtype)) throw UsageError(term.name + " is an integer");
      argument.kind = Kind::kExpression;
      argument.expressions = {*term.expression};
    } else if (!term.stride_of.empty()) {
      ReadStride(term, argument);
    } else if (term.name == "stream" || term.name == "nullptr" || term.name == "NULL") {
      RequireOnly(term, {});
      argument.kind = Kind::kNull;
    } else if (!IsIdentifier(term.name) || term.name == "true" || term.name == "false") {
      ReadLiteral(term, argument);
    } else if (IsSetting(term.name)) {
      argument.kind = Kind::kSetting;
      argument.dtype = term.dtype && !IsFloat(*term.dtype) ? *term.dtype : RealType(term);
      ReadSetting(term);
    } else {
      argument.kind = Kind::kSize;
      SizeRule& rule = ReadRule(term, "--call");
      rule.passed = true;
      if (term.value) rule.built_in = SizeValue(term.name, *term.value);
    }
  }

  // A kernel is told the sizes that its call's expressions use, so those are swept too.
  void PassSizesOfExpressions() {
    std::vector<std::string> names;
    for (const Argument& argument : signature_.arguments) {
      for (const Expression& expression : argument.expressions) {
        for (const std::string& name : expression.Names()) {
          ReadRule({name}, "--call");
          if (argument.kind == Kind::kExpression) names.push_back(name);
        }
      }
    }
    for (const std::string& name : names) {
      if (std::exchange(signature_.rules.at(name).passed, true)) continue;
      signature_.arguments.push_back({.kind = Kind::kSize, .name = name, .is_hidden = true});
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
      rule.multiple = std::lcm(rule.multiple, size.multiple);
      if (rule.cap < rule.multiple)
        throw UsageError(fmt::format("no {} is a multiple of {} and at most {}", size.name,
                                     rule.multiple, rule.cap));
      if (rule.passed || rule.built_in || !size.same_as.empty() || size.formula) continue;
      if (size.otherwise < 0) {
        throw UsageError(
            fmt::format("the call does not pass {0}, so give it with --shape {0}=N", size.name));
      }
      rule.built_in = size.otherwise;
    }
    for (const Role& role : signature_.base.roles) {
      std::vector<int>& layout = signature_.layouts.emplace_back(role.dims.size());
      std::iota(layout.begin(), layout.end(), 0);
      if (spec_.LayoutFollowsCall(role)) Reorder(role, named_sizes_, layout);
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

  static void ReadTensor(const Term& term, Role& role) {
    RequireOnly(term,
                {.dtype = term.dtype, .access = role.is_output() ? Access::kIn : term.access});
    if (term.dtype) role.dtype = *term.dtype;
    if (term.access != Access::kIn) role.access = term.access;
  }

  void ReadStride(const Term& term, Argument& argument) const {
    RequireOnly(term, {.dtype = term.dtype});
    argument.kind = Kind::kStride;
    for (const std::string& name : term.stride_of) {
      const int role = signature_.base.IndexOf(name);
      if (role < 0 || signature_.base.roles[role].dims.size() < 2)
        throw UsageError(fmt::format("{}: the call has no tensor {} with rows", term.name, name));
      argument.strided_roles.push_back(role);
    }
  }

  void ReadSetting(const Term& term) {
    RequireOnly(term, {.dtype = term.dtype, .value = term.value});
    if (term.value) signature_.base.settings[term.name] = *term.value;
    const auto setting = std::ranges::find(spec_.settings, term.name, &Setting::name);
    if (setting->is_positive && signature_.base.Setting(term.name, 1) <= 0)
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
    const SizeSpec* found = signature_.operation->FindSize(term.name);
    if (found == nullptr || found->formula) {
      std::vector<std::string> known;
      for (const Role& role : flag == "--call" ? spec_.roles : std::vector<Role>())
        known.push_back(role.name);
      for (const SizeSpec& size : spec_.sizes) {
        if (!size.formula) known.push_back(size.name);
      }
      for (const Setting& setting : spec_.settings) known.push_back(setting.name);
      for (const std::string& extra : ExtrasOf(*signature_.operation)) {
        const bool is_tensor =
            NamesOf(WithExtras(*signature_.operation, {extra}).spec().roles).contains(extra);
        if (std::ranges::count(known, extra) == 0 && (flag == "--call" || !is_tensor))
          known.push_back(extra);
      }
      throw UsageError(fmt::format("{}: {} has no '{}'. It has {}.", flag, spec_.name, term.name,
                                   Join(known, ", ")));
    }
    if (!term.dims.empty() || term.range || term.access != Access::kIn || term.is_masked)
      throw UsageError(
          fmt::format("{} is a size, so it cannot be '{}'", term.name, term.ToString()));
    if (term.is_truth_value && !found->is_flag)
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
  // returns their number. A size also stands for the ones that follow it, as seq does for kv_seq,
  // in a tensor that has no dim of that very name left.
  size_t Reorder(const Role& role, const std::vector<std::string>& order,
                 std::vector<int>& layout) const {
    const auto leader = [&](const std::string& size) {
      const SizeSpec* spec = signature_.operation->FindSize(size);
      return spec == nullptr || spec->same_as.empty() ? size : spec->same_as;
    };
    std::vector<int> named;
    for (const std::string& size : order) {
      std::optional<int> meant;
      for (int dim = 0; dim < std::ssize(role.dims); ++dim) {
        if (leader(role.dims[dim]) != leader(size) || std::ranges::count(named, dim) > 0) continue;
        if (!meant || role.dims[dim] == size) meant = dim;
      }
      if (meant) named.push_back(*meant);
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
  if (size.formula) return true;
  return !size.same_as.empty() && !rule(size.name).passed && !rule(size.name).built_in;
}

const std::string& Signature::Leader(const std::string& size) const {
  const SizeSpec& spec = *operation->FindSize(size);
  return Follows(spec) && !spec.formula ? spec.same_as : spec.name;
}

bool Signature::has_strides() const {
  return std::ranges::count(arguments, Kind::kStride, &Argument::kind) > 0;
}

int64_t Signature::RowStride(int role, const Problem& problem, bool padded) const {
  const auto width_of = [&](int one) {
    return problem.size(problem.roles[one].dims[layouts[one].back()]);
  };
  if (!problem.roles[role].shares.empty()) role = problem.IndexOf(problem.roles[role].shares);
  int64_t padding = 0;
  for (const Argument& argument : arguments) {
    if (argument.kind != Kind::kStride) continue;
    if (padded) padding += kRowPadding;
    if (std::ranges::count(argument.strided_roles, role) == 0) continue;
    int64_t widest = 0;
    for (const int one : argument.strided_roles) widest = std::max(widest, width_of(one));
    return widest + padding;
  }
  return width_of(role);
}

Shape Argument::ShapeAt(const Sizes& sizes) const {
  Shape shape;
  for (const Expression& dim : expressions)
    shape.push_back(std::max<int64_t>(dim.Evaluate(sizes), 1));
  return shape;
}

Problem Signature::At(Sizes sizes) const {
  operation->MeasureSizes(sizes);
  for (const SizeSpec& size : operation->spec().sizes) {
    if (Follows(size))
      sizes[size.name] = size.formula ? size.formula->Evaluate(sizes) : sizes.at(size.same_as);
  }
  Problem problem = base;
  problem.sizes = std::move(sizes);
  return problem;
}

double Signature::RealValue(const Argument& argument, const Problem& problem) const {
  return argument.kind == Kind::kSetting ? operation->SettingOf(problem, argument.name)
                                         : argument.real;
}

int64_t Signature::IntegerValue(const Argument& argument, const Problem& problem,
                                bool padded) const {
  if (argument.kind == Kind::kSize) return problem.size(argument.name);
  if (argument.kind == Kind::kExpression) return argument.expressions[0].Evaluate(problem.sizes);
  if (argument.kind == Kind::kStride) return RowStride(argument.strided_roles[0], problem, padded);
  if (argument.kind == Kind::kSetting) return static_cast<int64_t>(RealValue(argument, problem));
  return argument.integer;
}

Signature MakeSignature(const SignatureOptions& options) {
  if (options.operation == nullptr && !options.call)
    throw UsageError("say what the kernel computes, with --op or --call");
  const Prototype& call = options.call ? *options.call : options.operation->spec().usual_call;
  std::set<std::string> named;
  for (const Term& term : call.terms) named.insert(term.name);
  const Operation& plain =
      options.operation != nullptr ? *options.operation : InferOperation(call.symbol, named);
  // A kernel that has an extra built in, such as a window, gets it from --shape.
  std::set<std::string> mentioned = named;
  for (const Term& term : options.shape) mentioned.insert(term.name);
  Signature signature{.operation = &WithExtras(plain, mentioned),
                      .symbol = call.symbol,
                      .tolerance = options.tolerance};
  signature.base = {.roles = signature.operation->RolesFor(named),
                    .precision = options.precision.value_or(compare::Precision()),
                    .activation = options.activation};
  std::vector<Role>& roles = signature.base.roles;
  const compare::Precision& precision = signature.base.precision;
  if (!roles.back().is_output()) roles.back().access = Access::kResult;
  PlaceOutputs(roles, named, call, signature.operation->spec().name);
  signature.base.output_count = static_cast<int>(std::ranges::count_if(roles, &Role::is_output));
  for (Role& role : roles) {
    const bool is_wide = role.is_wide || (role.is_output() &&
                                          (!IsFloat(precision.dtype) || IsFloat8(precision.dtype)));
    role.dtype = role.own_dtype.value_or(is_wide ? WideDType(precision) : precision.dtype);
  }

  Reader reader(signature);
  for (const Term& term : call.terms) reader.ReadArgument(term);
  reader.PassSizesOfExpressions();
  for (const Term& term : options.shape) reader.ReadShape(term);
  reader.Finish();
  for (const DimOrder& order : options.layouts) reader.ReadLayout(order);

  for (int index = 0; index < std::ssize(roles); ++index) {
    Role& role = roles[index];
    if (const int holder = signature.base.IndexOf(role.shares); holder >= 0) {
      role.dtype = roles[holder].dtype;
      signature.layouts[index] = signature.layouts[holder];
    }
    const bool must_be_float = role.is_output() && IsFloat(role.own_dtype.value_or(DType::kF32));
    if (must_be_float && !IsFloat(role.dtype))
      throw UsageError(fmt::format("{} cannot be {}, since the output is a float", role.Label(),
                                   Name(role.dtype)));
  }
  const size_t reals = std::ranges::count_if(signature.arguments, &Argument::is_real);
  if (signature.arguments.size() > Signature::kMostArguments || reals > Signature::kMostReals) {
    throw UsageError(fmt::format("--call may have {} arguments, {} of them reals",
                                 Signature::kMostArguments, Signature::kMostReals));
  }
  return signature;
}

}  // namespace heddle::ops
