#include "heddle/ops/prototype.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::ops {
namespace {

constexpr size_t kLongestText = 4096;

void ParseValue(std::string_view text, Term& term) {
  term.is_truth_value = text == "true" || text == "false";
  if (term.is_truth_value) {
    term.value = text == "true" ? 1 : 0;
  } else {
    term.value = ParseNumber(text, term.name);
  }
}

Term ParseTerm(std::string_view item, std::string_view flag) {
  const std::string text = ReplaceAll(item, "<=", "<");
  const std::vector<std::string_view> parts = Split(text, ":=%<");
  // Each part but the first follows its mark.
  const auto mark_of = [&](size_t part) { return *(parts[part].data() - 1); };
  std::set<char> marks;
  for (size_t i = 1; i < parts.size(); ++i) marks.insert(mark_of(i));
  Term term{.name = std::string(Trim(parts[0]))};
  if (term.name.empty() || marks.size() + 1 != parts.size() ||
      Contains(item, "<=") != Contains(item, "<")) {
    throw UsageError(
        fmt::format("{}: cannot read '{}'. Write name, name=N, name%N, name<=N or name:type.", flag,
                    Trim(item)));
  }
  for (size_t i = 1; i < parts.size(); ++i) {
    const std::string_view value = Trim(parts[i]);
    if (mark_of(i) == ':') term.dtype = ParseDType(value);
    if (mark_of(i) == '=') ParseValue(value, term);
    if (mark_of(i) == '%') term.multiple = ParseInteger(value, term.name);
    if (mark_of(i) == '<') term.cap = ParseInteger(value, term.name);
  }
  return term;
}

}  // namespace

std::string Term::ToString() const {
  std::string text = name;
  if (dtype) text += fmt::format(":{}", Name(*dtype));
  if (value) text += is_truth_value ? fmt::format("={}", *value != 0) : fmt::format("={}", *value);
  if (multiple) text += fmt::format("%{}", *multiple);
  if (cap) text += fmt::format("<={}", *cap);
  return text;
}

std::vector<Term> ParseTerms(std::string_view list, std::string_view flag) {
  if (list.size() > kLongestText)
    throw UsageError(fmt::format("{} is over {} characters long", flag, kLongestText));
  std::vector<Term> terms;
  if (Trim(list).empty()) return terms;
  for (const std::string_view item : Split(list, ",")) terms.push_back(ParseTerm(item, flag));
  return terms;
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
  if (open == std::string_view::npos || !text.ends_with(')') || !IsIdentifier(symbol))
    throw UsageError("--call must look like 'mha(q, k, v, out, batch, seq, heads, dim, causal)'");
  return {symbol, ParseTerms(text.substr(open + 1, text.size() - open - 2), "--call")};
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
