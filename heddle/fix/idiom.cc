#include "heddle/fix/idiom.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/syntax/tokens.h"

namespace heddle::fix {
namespace {

constexpr size_t kPhrase = 3;

size_t HashOf(const std::string_view* phrase) {
  size_t hash = 0;
  for (size_t i = 0; i < kPhrase; ++i)
    hash = hash * 1000003 + std::hash<std::string_view>()(phrase[i]);
  return hash;
}

std::string WithoutPunctuation(std::string_view code) {
  std::string plain = ReplaceAll(ReplaceAll(Squeezed(code), "return", ""), "//", "/");
  std::erase_if(plain, [](char c) { return Contains("();\\", {&c, 1}); });
  return plain;
}

}  // namespace

Idiom::Idiom(const Source& source)
    : source_(source), minus_infinity_(source.is_python() ? "-float(\"inf\")" : "-INFINITY") {
  const std::string& text = source.tree().text().bytes();
  for (const char* spelling :
       {"-std::numeric_limits<float>::infinity()", "-CUDART_INF_F", "-INFINITY", "-math.inf",
        "-np.inf", "float('-inf')", "-float('inf')", "float(\"-inf\")", "-float(\"inf\")"}) {
    if (Contains(text, spelling)) minus_infinity_ = spelling;
  }
  real_suffix_ = source.is_python() ? "" : "f";
  for (const Node node : source.tree().nodes()) {
    if (node.Is("number_literal") && RealOf(node.text()) && node.text().ends_with('F'))
      real_suffix_ = "F";
    if (node.Is("aliased_import") && node["name"].text().ends_with("language"))
      triton_ = std::string(node["alias"].text()) + ".";
    if (node.Is("preproc_function_def"))
      NoteCeilDiv(node["name"], node["parameters"].children(), node["value"].text());
    if (node.Is("function_definition"))
      NoteCeilDiv(syntax::DeclaredName(node), syntax::ParametersOf(node),
                  node["body"].last().text());
  }
  if (triton_.empty() && Contains(text, "triton.language")) triton_ = "triton.language.";
  std::vector<std::string_view> words;
  for (const Node node : source.tree().nodes()) {
    if (!node.is_leaf() || node.Is("comment", "string_content")) continue;
    for (const auto [begin, end] : syntax::SplitIntoTokens(node.text())) {
      tokens_.push_back({node.span().begin + begin, node.span().begin + end});
      words.push_back(source.tree().text().View(tokens_.back()));
    }
  }
  for (size_t i = 0; i + kPhrase <= words.size(); ++i) ++phrases_[HashOf(&words[i])];
}

void Idiom::NoteCeilDiv(Node name, const std::vector<Node>& parameters, std::string_view body) {
  if (parameters.size() != 2) return;
  const std::string_view a = syntax::DeclaredName(parameters[0]).text();
  const std::string_view b = syntax::DeclaredName(parameters[1]).text();
  for (const char* form :
       {"{0}+{1}-1/{1}", "{0}-1/{1}+1", "1+{0}-1/{1}", "--{0}/{1}", "-{0}/-{1}"}) {
    if (WithoutPunctuation(body) == fmt::format(fmt::runtime(form), a, b))
      ceil_helpers_.push_back(name);
  }
}

std::vector<Code> Idiom::CeilDivs(Node dividend, Node divisor) const {
  std::vector<Code> ways;
  const auto call = [&](std::string_view function) {
    ways.emplace_back(fmt::format("{}({}, {})", function, Code(dividend).text, Code(divisor).text));
  };
  for (const Node helper : ceil_helpers_) {
    const bool fits = !FunctionOf(helper) || source_.IsOnDevice(helper) ||
                      !source_.IsOnDevice(dividend) || !source_.is_python();
    if (fits && helper.id() < dividend.id() && !FunctionOf(helper).Covers(dividend))
      call(helper.text());
  }
  if (!triton_.empty()) call(source_.IsOnDevice(dividend) ? triton_ + "cdiv" : "triton.cdiv");
  const std::optional<int64_t> tile = IntegerOf(divisor);
  const Code sum = tile ? source_.Combine(dividend, "+", std::to_string(*tile - 1))
                        : source_.Combine(source_.Combine(dividend, "+", divisor), "-", "1");
  ways.push_back(source_.Combine(sum, source_.is_python() ? "//" : "/", divisor));
  return ways;
}

Code Idiom::Real(double value) const {
  std::string text = ReplaceAll(fmt::format("{}", value), "e-0", "e-");
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return {text + real_suffix_, value < 0 ? Code::kUnary : Code::kAtom};
}

Code Idiom::Call(std::string_view function, Sort sort, const std::vector<Code>& arguments,
                 Node place) const {
  const std::string& text = source_.tree().text().bytes();
  const bool is_extreme = IsAny(function, "min", "max");
  std::string name(function);
  std::vector<std::string> texts;
  for (const Code& argument : arguments) texts.push_back(argument.text);
  if (!source_.is_python()) {
    const bool has_std = !source_.IsOnDevice(place) && (Contains(text, "std::" + name) ||
                                                        (is_extreme && Contains(text, "std::")));
    if (has_std) name = "std::" + name;
    if (!has_std && sort == Sort::kReal)
      name = (is_extreme || name == "abs" ? "f" : "") + name + "f";
    // C has no minimum of integers.
    if (!has_std && sort != Sort::kReal && !Contains(text, "__global__") &&
        !Contains(text, name + "(")) {
      return {fmt::format("{0} {2} {1} ? {0} : {1}", texts[0], texts[1], name == "min" ? "<" : ">"),
              Code::kLoosest};
    }
  } else if (source_.IsOnDevice(place)) {
    name = triton_ + name + (is_extreme ? "imum" : "");
  } else if (sort == Sort::kReal) {
    name = (Contains(text, "import torch") ? "torch." : "np.") + name + (is_extreme ? "imum" : "");
  } else if (name == "sqrt") {
    return source_.Combine(arguments[0], "**", "0.5");
  }
  return fmt::format("{}({})", name, Join(texts, ", "));
}

Code Idiom::Reduction(std::string_view function, Node matrix, int axis) const {
  const bool is_named = Contains(source_.tree().text().bytes(), "axis=");
  return fmt::format("{}{}({}, {}{})", triton_, function, matrix.text(), is_named ? "axis=" : "",
                     axis);
}

std::string_view Idiom::And(Node place) const {
  if (!source_.is_python()) return "&&";
  const Node condition = Parenthesised(place);
  return condition.field() == "condition" ? "and" : "&";
}

double Idiom::ShareSeen(const std::vector<std::string_view>& tokens, int least) const {
  if (tokens.size() < kPhrase) return 0;
  double seen = 0;
  for (size_t i = 0; i + kPhrase <= tokens.size(); ++i) {
    const auto found = phrases_.find(HashOf(&tokens[i]));
    seen += found != phrases_.end() && found->second >= least ? 1 : 0;
  }
  return seen / static_cast<double>(tokens.size() - kPhrase + 1);
}

double Idiom::Familiarity(const syntax::Edit& edit) const {
  const auto at = [&](size_t offset) -> size_t {
    return std::ranges::lower_bound(tokens_, offset, {}, &syntax::Span::begin) - tokens_.begin();
  };
  const size_t first = at(edit.span.begin);
  const size_t last = at(edit.span.end);
  std::vector<std::string_view> before;
  std::vector<std::string_view> after;
  for (size_t i = first - std::min(first, kPhrase - 1);
       i < std::min(tokens_.size(), last + kPhrase - 1); ++i) {
    const std::string_view replacement = edit.replacement.bytes();
    if (i == first) {
      for (const auto [begin, end] : syntax::SplitIntoTokens(replacement))
        after.push_back(replacement.substr(begin, end - begin));
    }
    before.push_back(source_.tree().text().View(tokens_[i]));
    if (i < first || i >= last) after.push_back(before.back());
  }
  // Only the phrases that hold a changed token count.
  const auto [old_end, new_end] = std::ranges::mismatch(before, after);
  const ptrdiff_t same_start = std::max<ptrdiff_t>(old_end - before.begin() - (kPhrase - 1), 0);
  before.erase(before.begin(), before.begin() + same_start);
  after.erase(after.begin(), after.begin() + same_start);
  while (std::min(before.size(), after.size()) >= kPhrase &&
         std::equal(before.end() - kPhrase, before.end(), after.end() - kPhrase)) {
    before.pop_back();
    after.pop_back();
  }
  // Any added code is made of the program's own words, so less can be read into that.
  constexpr double kWeightOfAddition = 0.5;
  // A slip may well be a copy of other code, so the old tokens count half.
  constexpr double kUsualShare = 0.4;
  const double weight = after.size() > before.size() + 2 ? kWeightOfAddition : 1;
  return weight * (ShareSeen(after, 1) - (ShareSeen(before, 2) + kUsualShare) / 2);
}

}  // namespace heddle::fix
