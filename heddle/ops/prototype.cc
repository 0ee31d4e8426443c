#include "heddle/ops/prototype.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::ops {
namespace {

constexpr size_t kLongestText = 4096;

using Parts = std::vector<std::string_view>;

// Cuts before each of `marks` that lies outside brackets. Each part but the first keeps its mark.
Parts CutOutsideBrackets(std::string_view text, std::string_view marks) {
  Parts parts;
  std::vector<std::string_view> open;
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool ends_cap = c == '=' && i > 0 && text[i - 1] == '<';
    if (open.empty() && marks.find(c) != std::string_view::npos && !ends_cap) {
      parts.push_back(text.substr(start, i - start));
      start = i;
    }
    if (c == '(' || c == '[') open.push_back(text.substr(i));
    if (c != ')' && c != ']') continue;
    if (open.empty() || (open.back()[0] == '(') != (c == ')'))
      throw SyntaxError("this bracket closes nothing", text.substr(i));
    open.pop_back();
  }
  if (!open.empty()) throw SyntaxError("this bracket is not closed", open.back());
  parts.push_back(text.substr(start));
  return parts;
}

Parts SplitOutsideBrackets(std::string_view text, std::string_view separator) {
  Parts parts = CutOutsideBrackets(text, separator);
  for (size_t i = 1; i < parts.size(); ++i) parts[i].remove_prefix(1);
  return parts;
}

// Unlike Trim's, an empty result still points into the text.
std::string_view Stripped(std::string_view text) {
  return Trim(text).empty() ? text.substr(0, 0) : Trim(text);
}

bool IsLiteral(std::string_view text) {
  if (text.ends_with('f')) text.remove_suffix(1);
  double value = 0;
  return !text.empty() && std::from_chars(text.begin(), text.end(), value).ptr == text.end();
}

void ParseHead(std::string_view head, Term& term) {
  constexpr std::string_view kStride = "stride(";
  term.name = head;
  if (IsIdentifier(head) || IsLiteral(head)) return;
  if (head.empty()) throw SyntaxError("a name is expected", head);
  if (!head.starts_with(kStride) || !head.ends_with(')')) {
    term.expression = Expression::Parse(head);
    term.name = term.expression->text();
    // As for "(x)" and "- 2".
    if (IsIdentifier(term.name) || IsLiteral(term.name)) term.expression.reset();
    return;
  }
  for (const std::string_view part :
       SplitOutsideBrackets(head.substr(kStride.size(), head.size() - kStride.size() - 1), ",")) {
    if (!IsIdentifier(Stripped(part))) throw SyntaxError("a tensor's name is expected", part);
    term.stride_of.emplace_back(Stripped(part));
  }
  term.name = fmt::format("stride({})", Join(term.stride_of, ","));
}

void ParseDims(std::string_view part, Term& term) {
  part = Stripped(part);
  if (const size_t close = part.rfind(']'); close + 1 != part.size())
    throw SyntaxError("a comma or a mark such as :f32 is expected", part.substr(close + 1));
  for (const std::string_view dim : SplitOutsideBrackets(part.substr(1, part.size() - 2), ","))
    term.dims.push_back(Expression::Parse(dim));
  if (std::ssize(term.dims) > kMaxDims)
    throw SyntaxError(fmt::format("a tensor may have {} dims", kMaxDims), part);
}

IndexRange ParseRange(std::string_view text) {
  const Parts parts = SplitOutsideBrackets(text, "|");
  const size_t dots = parts[0].find("..");
  if (dots == std::string_view::npos) throw SyntaxError("a range such as 0..v-1 is expected", text);
  IndexRange range{Expression::Parse(parts[0].substr(0, dots)),
                   Expression::Parse(parts[0].substr(dots + 2))};
  for (size_t i = 1; i < parts.size(); ++i) range.extras.push_back(Expression::Parse(parts[i]));
  return range;
}

// Returns a letter for what the mark has set, so that a second one of its kind can be refused.
char ParseMark(std::string_view part, Term& term) {
  const char mark = part[0];
  if (mark == '<' && !part.starts_with("<=")) throw SyntaxError("a cap is written <=N", part);
  const std::string_view value = Stripped(part.substr(mark == '<' ? 2 : 1));
  if (mark == '[') {
    ParseDims(part, term);
  } else if (mark == '%') {
    term.multiple = ParseInteger(value, term.name);
  } else if (mark == '<') {
    term.cap = ParseInteger(value, term.name);
  } else if (mark == '=' && (!term.dims.empty() || Contains(value, ".."))) {
    term.range = ParseRange(value);
  } else if (mark == '=' && (Lower(value) == "true" || Lower(value) == "false")) {
    term.is_truth_value = true;
    term.value = Lower(value) == "true" ? 1 : 0;
  } else if (mark == '=') {
    term.value = ParseNumber(value, term.name);
  } else if (value == "inout" || value == "scratch") {
    term.access = value == "inout" ? Access::kInOut : Access::kScratch;
    return 'a';
  } else if (value == "masked") {
    term.is_masked = true;
    return 'm';
  } else {
    term.dtype = ParseDType(value);
  }
  return mark;
}

Term ParseTerm(std::string_view item) {
  const Parts parts = CutOutsideBrackets(item, "[:=%<");
  Term term;
  ParseHead(Stripped(parts[0]), term);
  std::set<char> seen;
  for (size_t i = 1; i < parts.size(); ++i) {
    if (i > 1 && parts[i][0] == '[') throw SyntaxError("dims follow the name at once", parts[i]);
    try {
      if (!seen.insert(ParseMark(parts[i], term)).second)
        throw UsageError("it has such a mark already");
    } catch (const SyntaxError&) {
      throw;
    } catch (const UsageError& error) {
      throw SyntaxError(error.what(), parts[i]);
    }
  }
  return term;
}

// `list` is a part of `whole`, which a message shows.
std::vector<Term> ParseList(std::string_view list, std::string_view whole, std::string_view flag) {
  if (whole.size() > kLongestText)
    throw UsageError(fmt::format("{} is over {} characters long", flag, kLongestText));
  std::vector<Term> terms;
  if (Trim(list).empty()) return terms;
  try {
    for (const std::string_view item : SplitOutsideBrackets(list, ","))
      terms.push_back(ParseTerm(item));
  } catch (const SyntaxError& error) {
    const auto column = static_cast<size_t>(error.place.data() - whole.data());
    throw UsageError(fmt::format("{}: cannot read this: {}\n  {}\n  {:>{}}", flag, error.what(),
                                 OneLine(whole), "^", column + 1));
  }
  return terms;
}

// A name, perhaps with namespaces and template arguments.
bool IsFunctionName(std::string_view symbol) {
  const size_t open = std::min(symbol.find('<'), symbol.size());
  if (open < symbol.size() &&
      (!symbol.ends_with('>') || symbol.find_first_of(";{}#\"\n") != std::string_view::npos))
    return false;
  const std::string path = ReplaceAll(Trim(symbol.substr(0, open)), "::", " ");
  return std::ranges::all_of(Split(path, " "), IsIdentifier) &&
         !Contains(Trim(symbol.substr(0, open)), " ");
}

std::string Spelt(const std::vector<Expression>& expressions, std::string_view separator) {
  std::vector<std::string> texts;
  for (const Expression& expression : expressions) texts.push_back(expression.text());
  return Join(texts, separator);
}

}  // namespace

std::string Term::ToString() const {
  std::string text = name;
  if (!dims.empty()) text += "[" + Spelt(dims, ",") + "]";
  if (dtype) text += fmt::format(":{}", Name(*dtype));
  if (access != Access::kIn) text += access == Access::kInOut ? ":inout" : ":scratch";
  if (is_masked) text += ":masked";
  if (range) text += fmt::format("={}..{}", range->lowest.text(), range->highest.text());
  if (range && !range->extras.empty()) text += "|" + Spelt(range->extras, "|");
  if (value) text += is_truth_value ? fmt::format("={}", *value != 0) : fmt::format("={}", *value);
  if (multiple) text += fmt::format("%{}", *multiple);
  if (cap) text += fmt::format("<={}", *cap);
  return text;
}

std::vector<Term> ParseTerms(std::string_view list, std::string_view flag) {
  return ParseList(list, list, flag);
}

bool IsIdentifier(std::string_view text) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  return !text.empty() && !std::isdigit(static_cast<unsigned char>(text[0])) &&
         std::all_of(text.begin(), text.end(), plain);
}

Prototype Prototype::Parse(std::string_view text) {
  text = Trim(text);
  const size_t open = text.find('(');
  const std::string symbol(Trim(text.substr(0, open)));
  if (open == std::string_view::npos || !text.ends_with(')') || !IsFunctionName(symbol))
    throw UsageError("--call must look like 'mha(q, k, v, out, batch, seq, heads, dim, causal)'");
  return {symbol, ParseList(text.substr(open + 1, text.size() - open - 2), text, "--call")};
}

std::string Prototype::ToString() const {
  std::vector<std::string> words;
  for (const Term& term : terms) words.push_back(term.ToString());
  return fmt::format("{}({})", symbol, Join(words, ", "));
}

std::string DimOrder::ToString() const {
  return (tensor.empty() ? "" : tensor + "=") + Join(dims, ",");
}

std::vector<DimOrder> ParseDimOrders(std::string_view list) {
  std::vector<DimOrder> orders;
  for (std::string_view text : Split(list, ";")) {
    if (Trim(text).empty()) continue;
    DimOrder& order = orders.emplace_back();
    if (const size_t equals = text.find('='); equals != std::string_view::npos) {
      order.tensor = Trim(text.substr(0, equals));
      text.remove_prefix(equals + 1);
    }
    for (const std::string_view dim : Split(text, ",")) order.dims.emplace_back(Trim(dim));
  }
  return orders;
}

}  // namespace heddle::ops
