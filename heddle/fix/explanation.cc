#include "heddle/fix/explanation.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/syntax/edits.h"

namespace heddle::fix {
namespace {

// Longer code is quoted without its surroundings.
constexpr size_t kLongestQuote = 60;

// {0} is the code as it was, and {1} as it is now.
std::string_view SentenceFor(Kind kind) {
  switch (kind) {
    case Kind::kCeiling:
      return "{0} left out a last partial tile, and {1} covers it";
    case Kind::kComparison:
    case Kind::kPlusOne:
      return "{0} was off by one, and {1} puts the boundary where the reference has it";
    case Kind::kRename:
      return "{0} took the wrong value, and {1} takes the one that belongs there";
    case Kind::kRealSize:
      return "{0} used a fixed or padded size, and {1} follows the real one";
    case Kind::kSwap:
      return "{0} had two values in each other's places, and {1} puts them back";
    case Kind::kConstant:
      return "{0} had the wrong constant, and {1} has the one that the result needs";
    case Kind::kAxis:
      return "{0} went along the wrong axis, and {1} goes along the one that the data has";
    case Kind::kInfinity:
      return "the finite value in {0} could take part in a maximum or an exponential, and the "
             "minus infinity in {1} cannot";
    case Kind::kOperator:
    case Kind::kFunction:
      return "{0} applied another operation than the reference, and {1} applies the same";
    case Kind::kRegroup:
      return "{0} applied its operations in the wrong order, and {1} groups them as the reference "
             "does";
    case Kind::kDrop:
      return "{0} had a part that the reference lacks, and {1} leaves it out";
    case Kind::kIndexTerm:
      return "{0} lacked a part of its offset or size, so it led to the wrong elements, and {1} "
             "has it";
    case Kind::kRealTerm:
      return "{0} lacked a term of the formula, and {1} has it";
    case Kind::kScale:
      return "{0} was off by a factor, and {1} applies it";
    case Kind::kSubtractMax:
      return "{0} was not relative to the maximum, and {1} is, so the exponential stays in range";
    case Kind::kGuard:
      return "{1} stays within the tensor's real size, which nothing ensured before";
    case Kind::kBranch:
      return "every thread or program did what only some should, and {1} leaves it to those";
    case Kind::kMask:
    case Kind::kPadding:
      return "{1} gives the positions that must not count a value that adds nothing to the result";
    case Kind::kBarrier:
      return "threads used shared memory while others were still at work on it, and {1} makes them "
             "wait";
    case Kind::kReset:
      return "a value started from something other than its neutral element, and {1} resets it";
    case Kind::kOverwrite:
      return "{0} built on whatever was there before, and {1} replaces it";
    case Kind::kAccumulate:
      return "{0} lost the earlier contributions, and {1} keeps them";
    case Kind::kRescale:
      return "earlier terms stayed relative to an old maximum, and {1} rescales them to the new "
             "one";
    case Kind::kUpdate:
      return "a value was never updated, and {1} updates it";
    case Kind::kMove:
      return "{1} ran at the wrong point, and now runs where its result is needed";
    case Kind::kActivation:
      return "{0} differed from the operation's activation or overflowed, and {1} does neither";
    case Kind::kPrecision:
      return "{0} lost digits that the result needs, and {1} keeps them";
    case Kind::kWiden:
      return "{0} wrapped around, and {1} has room for the value";
    case Kind::kContiguous:
      return "the kernel assumes densely packed rows, and {1} makes them so";
  }
  return {};
}

std::string Quoted(std::string_view code) {
  std::vector<std::string> words;
  for (const std::string_view word : Split(code, " \t\n")) {
    if (!word.empty()) words.emplace_back(word);
  }
  return "`" + Join(words, " ") + "`";
}

}  // namespace

std::string Explain(const Source& source, const Candidate& candidate) {
  const syntax::Tree& tree = source.tree();
  const syntax::Edit& first = candidate.edits[0];
  const std::string& added = first.replacement.bytes();
  if (first.span.size() == 0 && Contains(added, "\n")) {
    const std::string_view sentence = SentenceFor(candidate.kind);
    return fmt::format(fmt::runtime(sentence), "the code", Quoted(added));
  }
  if (first.is_deletion() && syntax::IsStatement(tree.At(first.span)))
    return Quoted(tree.text().View(first.span)) + " changed a value that was right without it";
  syntax::Span span = first.span;
  for (const syntax::Edit& edit : candidate.edits)
    span = {std::min(span.begin, edit.span.begin), std::max(span.end, edit.span.end)};
  // A single token says little without what it is part of.
  Node node = tree.At(span.size() > 0 ? span : syntax::Span{span.begin - 1, span.end + 1});
  const bool is_token =
      node.is_leaf() || node.Is("argument_list", "keyword_argument", "unary_operator", "attribute");
  for (Node above = node.parent();
       is_token && above.text().size() <= kLongestQuote && !syntax::IsBlock(above);
       above = above.parent()) {
    node = above;
    if (!above.Is("argument_list", "subscript_argument_list", "attribute",
                  "parenthesized_expression"))
      break;
  }
  if (!syntax::IsBlock(node) && (node.text().size() <= 2 * kLongestQuote)) span = node.span();
  return fmt::format(fmt::runtime(SentenceFor(candidate.kind)), Quoted(tree.text().View(span)),
                     Quoted(syntax::Rewrite(tree, span, candidate.edits).bytes()));
}

}  // namespace heddle::fix
