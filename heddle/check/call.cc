#include "heddle/check/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <numeric>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/kernels/matmul.h"

namespace heddle::check {
namespace {

using Kind = Argument::Kind;

constexpr size_t kLongestText = 4096;

// `name:type=value%multiple<=cap`, where all but the name may be missing or come in another order.
struct Word {
  std::string name;
  std::map<char, std::string> marks;
};

bool IsName(std::string_view text) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  return !text.empty() && !std::isdigit(static_cast<unsigned char>(text[0])) &&
         std::all_of(text.begin(), text.end(), plain);
}

std::vector<Word> ReadWords(std::string_view list, std::string_view flag) {
  if (list.size() > kLongestText)
    throw UsageError(fmt::format("{} is over {} characters long", flag, kLongestText));
  std::vector<Word> words;
  if (Trim(list).empty()) return words;
  for (const std::string_view item : Split(list, ",")) {
    const std::string text = ReplaceAll(item, "<=", "<");
    const std::vector<std::string_view> parts = Split(text, ":=%<");
    Word& word = words.emplace_back(Word{std::string(Trim(parts[0])), {}});
    bool sound = !word.name.empty() && Contains(item, "<=") == Contains(item, "<");
    for (size_t i = 1; i < parts.size(); ++i) {
      sound &= word.marks.emplace(*(parts[i].data() - 1), Trim(parts[i])).second;
    }
    if (!sound) {
      throw UsageError(
          fmt::format("{}: cannot read '{}'. Write name, name=N, name%N, name<=N or name:type.",
                      flag, Trim(item)));
    }
  }
  return words;
}

void RequireMarks(const Word& word, std::string_view allowed) {
  for (const auto& [mark, value] : word.marks) {
    if (allowed.find(mark) != std::string_view::npos) continue;
    throw UsageError(fmt::format("'{}' cannot take '{}{}'", word.name,
                                 mark == '<' ? "<=" : std::string(1, mark), value));
  }
}

std::set<std::string> NamesOf(const std::vector<Role>& roles) {
  std::set<std::string> names;
  for (const Role& role : roles) names.insert(role.name);
  return names;
}

// The operation whose tensors the call names.
const Operation& InferOperation(const std::set<std::string>& named) {
  const Operation* best = nullptr;
  int64_t most = 0;
  for (const Operation* operation : AllOperations()) {
    int64_t score = 0;
    for (const std::string& role : NamesOf(operation->RolesFor(named)))
      score += named.contains(role) ? 2 : -1;
    if (score > most) std::tie(best, most) = std::pair(operation, score);
  }
  if (best != nullptr) return *best;
  std::vector<std::string> calls;
  for (const Operation* operation : AllOperations())
    calls.push_back(operation->spec().default_call);
  throw UsageError("--call names the tensors of no operation. The usual calls are\n  " +
                   Join(calls, "\n  "));
}

class Reader {
 public:
  explicit Reader(Call& call) : call_(call), spec_(call.operation->spec()) {}

  void ReadArgument(const Word& word) {
    Argument& argument = call_.arguments.emplace_back(Argument{.name = word.name});
    if (!IsName(word.name) || word.name == "true" || word.name == "false" ||
        word.name == "nullptr") {
      ReadLiteral(word, argument);
    } else if (const int role = call_.base.IndexOf(word.name); role >= 0) {
      RequireMarks(word, ":");
      argument.kind = Kind::kTensor;
      if (word.marks.contains(':')) call_.base.roles[role].dtype = ParseDType(word.marks.at(':'));
    } else if (word.name == "stream") {
      RequireMarks(word, "");
      argument.kind = Kind::kStream;
    } else if (IsSetting(word.name)) {
      argument.kind = Kind::kSetting;
      argument.dtype = RealType(word, DType::kF32);
      ReadSetting(word);
    } else {
      argument.kind = Kind::kSize;
      SizeRule& rule = ReadRule(word, "--call");
      rule.passed = true;
      if (word.marks.contains('=')) rule.built_in = SizeValue(word, '=');
    }
  }

  void ReadShape(const Word& word) {
    if (word.marks.empty() || word.marks.contains(':')) {
      throw UsageError(fmt::format("--shape: '{}' needs a value, as in seq=100,dim=64", word.name));
    }
    if (IsSetting(word.name)) {
      ReadSetting(word);
      return;
    }
    SizeRule& rule = ReadRule(word, "--shape");
    if (!word.marks.contains('=')) return;
    const int64_t value = SizeValue(word, '=');
    if (rule.pinned.value_or(value) != value || rule.built_in.value_or(value) != value) {
      throw UsageError(fmt::format("{} is given two values", word.name));
    }
    if (!rule.built_in) (rule.passed ? rule.pinned : rule.built_in) = value;
    // What the user asks for by name overrides the cap in the usual call.
    rule.cap = std::max(rule.cap, value);
  }

  // Fills in the sizes that nothing gave, and the layouts that the order of the names implies.
  void Finish() {
    for (const SizeSpec& size : spec_.sizes) {
      SizeRule& rule = call_.rules[size.name];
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
    for (const Role& role : call_.base.roles) {
      std::vector<int>& layout = call_.layouts.emplace_back(role.dims.size());
      std::iota(layout.begin(), layout.end(), 0);
      if (spec_.layout_follows_call) Reorder(role, named_sizes_, layout);
    }
  }

  // "batch,heads,seq,dim" for every tensor with those dims, or "w_gate=inter,hidden" for one.
  void ReadLayout(std::string_view text) {
    const size_t equals = text.find('=');
    const std::string_view only =
        equals == std::string_view::npos ? "" : Trim(text.substr(0, equals));
    std::vector<std::string> order;
    for (const std::string_view size : Split(text.substr(equals + 1), ","))
      order.emplace_back(Trim(size));
    bool used = false;
    for (size_t i = 0; i < call_.layouts.size(); ++i) {
      const Role& role = call_.base.roles[i];
      std::vector<int> layout = call_.layouts[i];
      if ((!only.empty() && only != role.name) || order.size() != layout.size() ||
          Reorder(role, order, layout) != order.size())
        continue;
      call_.layouts[i] = layout;
      used = true;
    }
    if (used) return;
    std::vector<std::string> usual;
    for (const Role& role : call_.base.roles)
      usual.push_back(role.name + "=" + Join(role.dims, ","));
    throw UsageError(
        fmt::format("--layout: '{}' orders the dims of no tensor. The usual layout is '{}'.", text,
                    Join(usual, ";")));
  }

 private:
  bool IsSetting(const std::string& name) const {
    return std::any_of(spec_.settings.begin(), spec_.settings.end(),
                       [&](const Setting& setting) { return setting.name == name; });
  }

  void ReadSetting(const Word& word) {
    RequireMarks(word, ":=");
    if (word.marks.contains('='))
      call_.base.settings[word.name] = ParseNumber(word.marks.at('='), word.name);
    if (call_.base.Setting(word.name, 1) <= 0) throw UsageError(word.name + " must be positive");
  }

  static DType RealType(const Word& word, DType otherwise) {
    const DType dtype = word.marks.contains(':') ? ParseDType(word.marks.at(':')) : otherwise;
    if (dtype != DType::kF32 && dtype != DType::kF64)
      throw UsageError(fmt::format("'{}' can be passed as f32 or f64", word.name));
    return dtype;
  }

  static void ReadLiteral(const Word& word, Argument& argument) {
    RequireMarks(word, ":");
    std::string_view text = word.name;
    if (IsName(text)) {
      argument.integer = text == "true" ? 1 : 0;
      return;
    }
    const bool typed_real = word.marks.contains(':') && IsFloat(ParseDType(word.marks.at(':')));
    if (!typed_real && text.find_first_of(".eE") == std::string_view::npos) {
      argument.integer = ParseInteger(text, "--call");
      return;
    }
    if (text.ends_with('f')) text.remove_suffix(1);
    argument = {.kind = Kind::kReal,
                .name = word.name,
                .dtype = RealType(word, DType::kF32),
                .real = ParseNumber(text, "--call")};
  }

  int64_t SizeValue(const Word& word, char mark) const {
    const std::string& text = word.marks.at(mark);
    const bool flag = call_.operation->FindSize(word.name)->is_flag;
    const int64_t value = flag && IsName(text) && (text == "true" || text == "false")
                              ? text == "true"
                              : ParseInteger(text, word.name);
    if (flag ? mark != '=' || value < 0 || value > 1 : value < 1) {
      throw UsageError(fmt::format("{} is {}, but must be {}", word.name, value,
                                   flag ? "=0 or =1" : "at least 1"));
    }
    if (value > INT_MAX)
      throw UsageError(
          fmt::format("{}={} overflows the int that a kernel takes", word.name, value));
    return value;
  }

  SizeRule& ReadRule(const Word& word, std::string_view flag) {
    if (call_.operation->FindSize(word.name) == nullptr) {
      std::vector<std::string> known;
      for (const Role& role : flag == "--call" ? spec_.roles : std::vector<Role>())
        known.push_back(role.name);
      for (const SizeSpec& size : spec_.sizes) known.push_back(size.name);
      for (const Setting& setting : spec_.settings) known.push_back(setting.name);
      throw UsageError(fmt::format("{}: {} has no '{}'. It has {}.", flag, spec_.name, word.name,
                                   Join(known, ", ")));
    }
    // Integers of any width travel alike, so a size's type needs only to be one.
    if (word.marks.contains(':') && IsFloat(ParseDType(word.marks.at(':'))))
      throw UsageError(word.name + " is an integer");
    named_sizes_.push_back(word.name);
    SizeRule& rule = call_.rules[word.name];
    if (word.marks.contains('%')) rule.multiple = SizeValue(word, '%');
    if (word.marks.contains('<')) rule.cap = SizeValue(word, '<');
    return rule;
  }

  // Puts the dims that `order` names into that order, in the places that they already take, and
  // returns their number. A size also stands for the ones that follow it, as seq does for kv_seq.
  size_t Reorder(const Role& role, const std::vector<std::string>& order,
                 std::vector<int>& layout) const {
    const auto leader = [&](const std::string& size) {
      const SizeSpec* spec = call_.operation->FindSize(size);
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

  Call& call_;
  const OperationSpec& spec_;
  std::vector<std::string> named_sizes_;
};

}  // namespace

int64_t SizeRule::Nearest(int64_t wanted) const {
  return std::min(RoundUp(wanted, multiple), cap / multiple * multiple);
}

bool Call::Follows(const SizeSpec& size) const {
  return !size.same_as.empty() && !rule(size.name).passed && !rule(size.name).built_in;
}

Problem Call::At(Sizes sizes) const {
  for (const SizeSpec& size : operation->spec().sizes) {
    if (Follows(size)) sizes[size.name] = sizes.at(size.same_as);
  }
  Problem problem = base;
  problem.sizes = std::move(sizes);
  return problem;
}

Call ParseCall(const CheckOptions& options, const Operation* own) {
  if (!options.op.empty()) own = &FindOperation(options.op);
  if (own == nullptr && options.call.empty())
    throw UsageError("say what the kernel computes, with --op or --call");
  const std::string_view text =
      Trim(options.call.empty() ? own->spec().default_call : options.call);
  const size_t open = text.find('(');
  Call call{.symbol = std::string(Trim(text.substr(0, open)))};
  if (open == std::string_view::npos || !text.ends_with(')') || !IsName(call.symbol)) {
    throw UsageError("--call must look like 'mha(q, k, v, out, batch, seq, heads, dim, causal)'");
  }
  const std::vector<Word> words =
      ReadWords(text.substr(open + 1, text.size() - open - 2), "--call");
  std::set<std::string> named;
  for (const Word& word : words) named.insert(word.name);
  call.operation = own != nullptr ? own : &InferOperation(named);

  call.base = {
      .roles = call.operation->RolesFor(named),
      .precision = Precision::Parse(options.dtype.empty() ? "f32" : options.dtype),
      .activation = ParseActivation(options.activation.empty() ? "silu" : options.activation)};
  for (Role& role : call.base.roles) {
    if (!named.contains(role.name))
      throw UsageError(
          fmt::format("--call lacks {}, which {} needs", role.name, call.operation->spec().name));
    role.dtype = call.base.precision.dtype;
  }
  if (!IsFloat(call.base.output().dtype)) call.base.roles.back().dtype = DType::kF32;

  if (options.atol || options.rtol)
    call.tolerance = {options.atol.value_or(0), options.rtol.value_or(0)};

  Reader reader(call);
  for (const Word& word : words) reader.ReadArgument(word);
  for (const Word& word : ReadWords(options.shape, "--shape")) reader.ReadShape(word);
  reader.Finish();
  for (const std::string_view layout : Split(options.layout, ";")) {
    if (!Trim(layout).empty()) reader.ReadLayout(layout);
  }

  for (const Role& role : call.base.roles) {
    if (role.dtype == DType::kBool || role.dtype == DType::kU8 ||
        (&role == &call.base.output() && !IsFloat(role.dtype))) {
      throw UsageError(fmt::format(
          "{} cannot be {}: inputs are floats or signed integers, and the output is a float",
          role.name, Name(role.dtype)));
    }
  }
  const auto is_real = [](const Argument& argument) {
    return argument.kind == Kind::kReal || argument.kind == Kind::kSetting;
  };
  if (call.arguments.size() > Call::kMostArguments ||
      std::count_if(call.arguments.begin(), call.arguments.end(), is_real) >
          int{Call::kMostReals}) {
    throw UsageError(fmt::format("--call may have {} arguments, {} of them reals",
                                 Call::kMostArguments, Call::kMostReals));
  }
  return call;
}

}  // namespace heddle::check
