#include "heddle/fix/tuning.h"

#include <algorithm>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

// As `64`, `2 * 64` and `32, 64, 2` are.
bool IsTileSizes(Node value) {
  const std::vector<Node> nodes = value.Subtree();
  return IdentifiersIn(value).empty() &&
         std::ranges::any_of(nodes, [](Node one) { return IntegerOf(one) > 1; }) &&
         std::ranges::none_of(nodes,
                              [](Node one) { return syntax::IsNumber(one) && !IntegerOf(one); });
}

bool HoldsTileSize(Node name, const Source& source) {
  const std::vector<Node>& assignments = source.flow().AssignmentsTo(source.names().Of(name));
  return assignments.size() == 1 && IsTileSizes(Assignment(assignments[0]).value);
}

// Without the tile in `min(TILE, n - start)`, the first block does the work of all, and so hides
// what is wrong with the others.
bool RemovesTileFromLength(const Source& source, Node edited, std::string_view code) {
  const Node call = IsCall(edited) ? edited : edited.parent().parent();
  if (!source.CallsLibrary(call, "min")) return false;
  const auto is_tile = [&](Node name) { return name.Is("identifier") && source.IsConstant(name); };
  const auto is_kept = [&](Node name) { return is_tile(name) && Contains(code, name.text()); };
  return std::ranges::any_of(ArgumentsOf(call),
                             [&](Node one) { return is_tile(one) && edited.Covers(one); }) &&
         std::ranges::none_of(source.ValuesAt(edited, Sort::kInteger), is_kept);
}

Retuning OfEdit(const Source& source, const syntax::Edit& edit) {
  const Node edited = source.tree().At(edit.span);
  const std::string code(Trim(edit.replacement.bytes()));
  if (edit.span == edited.span() && RemovesTileFromLength(source, edited, code))
    return Retuning::kChanges;
  const Node definition = edited.Enclosing("init_declarator", "assignment");
  Node argument = edited.parent().Is("keyword_argument") ? edited.parent() : edited;
  const Node call = argument.parent().parent();
  const bool is_passed = argument.parent().Is("template_argument_list") ||
                         (argument.parent().Is("argument_list") &&
                          (call["function"].Is("subscript") || CalleeOf(call).text() == "Config"));
  if (is_passed && HoldsTileSize(edited, source)) {
    // A tile that grows with a size or a stride may outgrow every shape that can be tried.
    const bool is_scaled = Contains(code, edited.text()) && Contains(code, " ") &&
                           code.find_first_of("0123456789") == std::string::npos;
    if (is_scaled) return Retuning::kSwitchesOff;
    return Contains(code, " ") ? Retuning::kChanges : Retuning::kPassesAnother;
  }
  const std::string_view body = edited.Is("preproc_arg") ? Trim(edited.text()) : "";
  const bool is_tile =
      (!body.empty() && body.find_first_not_of("0123456789") == std::string::npos) ||
      (IsTileSizes(Assignment(definition).value) && !IsLoop(definition.parent().parent())) ||
      ((is_passed || edited.parent().Is("pair", "enumerator", "return_statement")) &&
       IsTileSizes(edited));
  if (!is_tile || edit.span.size() == 0) return Retuning::kNone;
  const std::vector<Node>& names = source.ValuesAt(edited, Sort::kInteger);
  const auto named = std::ranges::find(names, code, &Node::text);
  const bool is_constant =
      named != names.end() && (source.IsConstant(*named) || HoldsTileSize(*named, source));
  const bool is_one = code == "1" || (named != names.end() && source.NumberOf(*named, edited) == 1);
  return is_one || (is_constant && syntax::IsNumber(edited) && !is_passed) ? Retuning::kSwitchesOff
                                                                           : Retuning::kChanges;
}

}  // namespace

Retuning RetuningOf(const Source& source, const syntax::Edits& edits) {
  Retuning most = Retuning::kNone;
  for (const syntax::Edit& edit : edits) most = std::max(most, OfEdit(source, edit));
  return most;
}

}  // namespace heddle::fix
