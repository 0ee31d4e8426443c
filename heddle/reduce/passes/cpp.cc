#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/reduce/passes/passes.h"
#include "heddle/syntax/edits.h"
#include "heddle/syntax/roles.h"
#include "heddle/syntax/tokens.h"

namespace heddle::reduce {
namespace {

using syntax::Edits;
using syntax::Node;
using syntax::Span;
using syntax::Text;

// Macros are expanded on tokens, since their uses are what the grammar most often cannot read.
class Expander {
 public:
  explicit Expander(const Text& text)
      : text_(text), tokens_(syntax::SplitIntoTokens(text.bytes())) {}

  Edits Expand(Node macro) const {
    Edits edits;
    for (size_t i = 0; i < tokens_.size(); ++i) {
      if (text_.View(tokens_[i]) != macro["name"].text() || macro.span().Covers(tokens_[i]))
        continue;
      const size_t begin = tokens_[i].begin;
      const std::vector<Span> arguments =
          macro["parameters"] ? ReadArguments(i) : std::vector<Span>();
      edits.push_back({{begin, tokens_[i].end}, Body(macro, arguments)});
    }
    return edits;
  }

 private:
  // Moves `index` from the macro's name to its closing parenthesis.
  std::vector<Span> ReadArguments(size_t& index) const {
    std::vector<Span> arguments;
    if (index + 1 == tokens_.size() || text_.View(tokens_[index + 1]) != "(") return arguments;
    int depth = 0;
    for (size_t first = index + 2;
         index + 1 < tokens_.size() && (depth > 0 || arguments.empty());) {
      const std::string_view token = text_.View(tokens_[++index]);
      depth += token == "(" ? 1 : token == ")" ? -1 : 0;
      if (depth > 1 || (depth == 1 && token != ",")) continue;
      arguments.push_back(
          {tokens_[first].begin, std::max(tokens_[first].begin, tokens_[index - 1].end)});
      first = index + 1;
    }
    return arguments;
  }

  Text Body(Node macro, const std::vector<Span>& arguments) const {
    const std::string body = ReplaceAll(Trim(macro["value"].text()), "\\\n", "\n");
    const std::vector<Node> parameters = macro["parameters"].children();
    Edits edits;
    for (const Span token : syntax::SplitIntoTokens(body)) {
      for (size_t i = 0; i < std::min(parameters.size(), arguments.size()); ++i) {
        if (body.compare(token.begin, token.size(), parameters[i].text()) == 0)
          edits.push_back({token, text_.Slice(arguments[i])});
      }
    }
    return Apply(body, edits);
  }

  const Text& text_;
  std::vector<Span> tokens_;
};

Node TemplateName(Node declaration) {
  const Node declared = declaration.last();
  return DeclaredName(declared.type().ends_with("_specifier") ? declared["name"] : declared);
}

}  // namespace

Changes ExpandMacros(const View& view) {
  Changes changes;
  const Expander expander(view.tree.text());
  for (const Node node : view.tree.nodes()) {
    if (!node.Is("preproc_def", "preproc_function_def")) continue;
    Edits edits = expander.Expand(node);
    edits.push_back(DeleteStatement(view.tree, node));
    changes.push_back({edits});
  }
  return changes;
}

Changes FixTemplateParameters(const View& view) {
  Changes changes;
  for (const Node node : view.tree.nodes()) {
    const syntax::Symbol* symbol =
        node.Is("template_declaration") ? view.names.Of(TemplateName(node)) : nullptr;
    if (symbol == nullptr) continue;
    std::vector<Node> lists;
    for (const Node use : symbol->uses) {
      if (use.field() == "name" && use.parent()["arguments"].Is("template_argument_list"))
        lists.push_back(use.parent()["arguments"]);
    }
    const std::vector<Node> parameters = node["parameters"].children();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const bool only = parameters.size() == 1;
      Edits edits{only ? Delete(view.tree, {node.span().begin, node["parameters"].span().end})
                       : DeleteElement(parameters[i])};
      // Every argument is tried in turn, since the other uses may not matter.
      std::vector<Node> values;
      for (const Node list : lists) {
        const std::vector<Node> arguments = list.children();
        if (i < arguments.size()) values.push_back(arguments[i]);
        if (only || i < arguments.size())
          edits.push_back(only ? syntax::Edit{list.span(), {}} : DeleteElement(arguments[i]));
      }
      if (parameters[i].Child("=")) values.push_back(parameters[i].last());
      const syntax::Symbol* parameter = view.names.Of(DeclaredName(parameters[i]));
      if (parameter == nullptr || parameter->uses.empty()) changes.push_back({edits});
      for (const Node value :
           parameter != nullptr && !parameter->uses.empty() ? values : std::vector<Node>()) {
        Change& change = changes.emplace_back(Change{edits});
        for (const Node use : parameter->uses) {
          change.edits.push_back(IsExpression(value)
                                     ? ReplaceExpression(use, value.marked_text(), value)
                                     : syntax::Edit{use.span(), value.marked_text()});
        }
      }
    }
  }
  return changes;
}

}  // namespace heddle::reduce
