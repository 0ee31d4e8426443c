#include "heddle/fix/templates/proposals.h"

#include <fmt/format.h>

#include "heddle/core/interrupt.h"
#include "heddle/core/text.h"
#include "heddle/syntax/tokens.h"

namespace heddle::fix {
namespace {

// Far more than any budget could try. Beyond it only the likelier edits are kept.
constexpr size_t kMostMutations = 200000;

// A macro keeps the parentheses around its body, and has them around each parameter.
std::string WithParentheses(Node macro, const syntax::Edit& edit, const syntax::Text& text) {
  const std::string& code = edit.replacement.bytes();
  const std::string context =
      fmt::format("{}{}{}", text.bytes()[edit.span.begin - 1], code, text.bytes()[edit.span.end]);
  std::string safe;
  size_t done = 0;
  for (const auto [begin, end] : syntax::SplitIntoTokens(code)) {
    const std::string_view word = std::string_view(code).substr(begin, end - begin);
    if (!Mentions(macro["parameters"], word) || (context[begin] == '(' && context[end + 1] == ')'))
      continue;
    safe += fmt::format("{}({})", code.substr(done, begin - done), word);
    done = end;
  }
  safe += code.substr(done);
  const bool is_whole = text.View(edit.span) == Trim(macro["value"].text());
  return is_whole && Contains(Trim(safe), " ") ? "(" + safe + ")" : safe;
}

// The grammar leaves a macro's body unparsed, so it is edited as the body of a function.
void ProposeInMacro(Node macro, Proposals& out) {
  const Node body = macro["value"];
  std::string head = "int f(int";
  for (const Node parameter : macro["parameters"].children())
    head += fmt::format(", int {}", parameter.text());
  head += ") { return ";
  const Source function(fmt::format("{}{}\n; }}\n", head, body.text()), syntax::Language::kCpp,
                        {"f"}, {});
  if (!body || function.tree().errors() > 0) return;
  for (Mutation& mutation : ProposeAll(function, Idiom(function), out.hints)) {
    bool fits = true;
    for (syntax::Edit& edit : mutation.edits) {
      fits = fits && edit.span.begin >= head.size() &&
             edit.span.end <= head.size() + body.span().size() &&
             edit.replacement.bytes().find_first_of("\n;") == std::string::npos;
      const size_t begin = edit.span.begin - head.size() + body.span().begin;
      edit.span = {begin, begin + edit.span.size()};
      if (fits) edit.replacement = WithParentheses(macro, edit, out.source.tree().text());
    }
    if (fits) out.mutations.push_back(std::move(mutation));
  }
}

}  // namespace

std::vector<Mutation> ProposeAll(const Source& source, const Idiom& idiom, const Hints& hints) {
  Proposals out(source, idiom, hints);
  double most_cost = kGuessed;
  for (const Node node : source.live()) {
    if (!node.is_named()) continue;
    ThrowIfInterrupted();
    if (node.Is("preproc_def", "preproc_function_def")) ProposeInMacro(node, out);
    for (const auto propose : {ProposeOperators, ProposeNumbers, ProposeNames, ProposeIndexTerms,
                               ProposeRealTerms, ProposeCalls, ProposeConditions, ProposeStatements,
                               source.is_python() ? ProposeForTriton : ProposeForCpp})
      propose(node, out);
    if (out.mutations.size() < kMostMutations) continue;
    std::erase_if(out.mutations, [&](const Mutation& one) { return one.cost >= most_cost; });
    --most_cost;
  }
  return std::move(out.mutations);
}

}  // namespace heddle::fix
