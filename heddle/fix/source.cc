#include "heddle/fix/source.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

// A larger expression is no single value that one would write in the place of another.
constexpr size_t kLongestValue = 40;

// The part of the program within which the same names are visible.
Node StepOf(Node place) {
  while (place.parent() && !syntax::IsStatement(place) && !place.Is("init_declarator") &&
         !IsLoop(place.parent()) && !place.parent().Is("lambda"))
    place = place.parent();
  return place;
}

}  // namespace

Source::Source(const std::string& text, syntax::Language language, const NameSet& entries,
               Trace trace)
    : tree_(text, language),
      names_(tree_),
      outline_(tree_),
      trace_(std::move(trace)),
      sorts_(tree_, names_, trace_),
      flow_(tree_, names_, sorts_),
      entries_(entries),
      reached_(outline_.UsedBy(entries)) {
  for (const Outline::Definition& definition : outline_.definitions()) {
    // An entry that a macro defines is not found, and then anything may be used.
    const bool is_reached = reached_.empty() || definition.names.empty() ||
                            reached_.contains(*definition.names.begin());
    const std::vector<Node> nodes = is_reached ? definition.node.Subtree() : std::vector<Node>();
    for (size_t i = 0; i < nodes.size();) {
      if (IsLive(nodes[i])) live_.push_back(nodes[i]);
      i += IsLive(nodes[i]) ? 1 : nodes[i].Subtree().size();
    }
  }
}

bool Source::IsLive(Node node) const {
  if (node.Is("comment", "string", "decorator", "assert_statement", "raise_statement", "type",
              "static_assert_declaration", "preproc_call"))
    return false;
  return !(node.Is("function_definition") || syntax::IsStatement(node)) || HasRun(node);
}

bool Source::HasRun(Node statement) const {
  if (trace_.failing_lines.empty() ||
      !(statement.Is("function_definition") || FunctionOf(statement)))
    return true;
  if (!trace_.sees_kernels && IsOnDevice(statement.first())) return true;
  return IsOnAny(statement, trace_.failing_lines);
}

bool Source::IsOnAny(Node statement, const std::set<int64_t>& lines) const {
  const auto next = lines.lower_bound(sorts_.LineOf(statement.span().begin));
  return next != lines.end() && *next <= sorts_.LineOf(statement.span().end - 1);
}

bool Source::IsOnDevice(Node node) const {
  const Node function = FunctionOf(node);
  if (!is_python()) return function.Child("__global__") || function.Child("__device__");
  return std::ranges::any_of(function.parent().children(), [](Node part) {
    return part.Is("decorator") && Contains(part.text(), "jit");
  });
}

bool Source::IsConstant(Node expression) const {
  if (syntax::IsNumber(expression)) return true;
  if (const Binary binary(Bare(expression)); binary)
    return IsConstant(binary.left) && IsConstant(binary.right);
  const Variable variable = names_.Of(Bare(expression));
  if (variable == nullptr) return false;
  const Node name = variable->definitions[0];
  if (variable->scope == tree_.root() || name.Enclosing("template_parameter_list")) return true;
  if (is_python()) return Contains(name.parent()["type"].text(), "constexpr");
  const Node declaration = name.parent().parent();
  return name.parent().Is("init_declarator") && Contains(declaration.text(), "const") &&
         (Contains(declaration.text(), "constexpr") || syntax::IsNumber(name.parent()["value"]));
}

std::optional<int64_t> Source::NumberOf(Node expression, Node place) const {
  if (!is_python() || flow_.IsVarying(expression)) return std::nullopt;
  const Trace::Value* value = sorts_.ValueOf(
      IsCall(expression) ? expression["function"].first() : BaseOf(expression), place);
  if (value == nullptr || expression.Is("identifier"))
    return value != nullptr ? value->number : IntegerOf(expression);
  const std::string_view asked =
      IsCall(expression) ? CalleeOf(expression).text() : expression.first()["attribute"].text();
  const Node argument = IsCall(expression) ? expression["arguments"].first() : expression.last();
  std::optional<int64_t> axis =
      IntegerOf(argument.Is("unary_operator") ? argument.last() : argument);
  if (axis && argument.Is("unary_operator")) axis = std::ssize(value->shape) - *axis;
  if (!axis || *axis < 0 || *axis >= std::ssize(value->strides)) return std::nullopt;
  if (asked == "stride") return value->strides[*axis];
  return IsAny(asked, "shape", "size") ? std::optional(value->shape[*axis]) : std::nullopt;
}

bool Source::IsStride(Node name) const {
  const Variable variable = names_.Of(name);
  return variable != nullptr && !variable->uses.empty() &&
         std::ranges::all_of(variable->uses, [&](Node use) {
           return Binary(use.parent()).Is("*") ||
                  SortOf(Assignment(use.parent()).target) == Sort::kPointer;
         });
}

bool Source::IsUnused(Node value) const {
  const Variable variable = names_.Of(value);
  return variable != nullptr && flow_.CountReads(variable) == 0;
}

Node Source::ValueBefore(Node identifier, Node place) const {
  Node value;
  for (const Node node : flow_.AssignmentsTo(names_.Of(identifier))) {
    const Assignment assignment(node);
    if (node.id() < place.id() && !node.Covers(place) && assignment.IsPlain() &&
        assignment.target.Is("identifier"))
      value = assignment.value;
  }
  return value;
}

bool Source::CallsLibrary(Node call, std::string_view part) const {
  const Node callee = CalleeOf(call);
  if (!IsCall(call) || !Contains(callee.text(), part)) return false;
  const Variable own = IsMember(call["function"]) ? nullptr : names_.Of(callee);
  return own == nullptr || own->definitions[0].Enclosing("import_from_statement");
}

bool Source::IsVisible(Variable variable, Node place) const {
  const Node name = variable->definitions[0];
  if (!variable->scope.Covers(place) || name.Is("field_identifier")) return false;
  if (is_python() && variable->scope == tree_.root()) return true;
  const Node definition = name.Enclosing("init_declarator", "assignment");
  return name.id() < place.id() && !definition.Covers(place);
}

bool Source::IsVisible(Node expression, Node place) const {
  return std::ranges::all_of(IdentifiersIn(expression), [&](Node identifier) {
    const Variable variable = names_.Of(identifier);
    if (variable == nullptr || IsVisible(variable, place)) return true;
    // The counter of another loop, under the same name.
    return std::ranges::any_of(names_.symbols(), [&](const syntax::Symbol& other) {
      return other.name == variable->name && IsVisible(&other, place);
    });
  });
}

bool Source::IsValue(Node node) const {
  if (!syntax::IsExpression(node) || node.field() == "function") return false;
  if (node.Is("identifier")) return !IsMember(node.parent()) || is_python();
  const bool asks_size = IsCall(node) && IsMember(node["function"]) &&
                         IsAny(CalleeOf(node).text(), "stride", "size", "numel");
  const bool is_part = IsMember(node.parent()) || (IsSubscript(node.parent()) && !is_python());
  return (asks_size || IsSubscript(node) || IsMember(node)) && !is_part &&
         node.text().size() <= kLongestValue;
}

std::vector<Node> Source::FindValues(Node place, Sort sort) const {
  std::vector<Node> values;
  for (const syntax::Symbol& symbol : names_.symbols()) {
    const Node name = symbol.definitions[0];
    if (!IsVisible(&symbol, place) || sorts_.Of(name, place) != sort) continue;
    // Of the globals, only those that the kernel uses, or that nothing does.
    if (symbol.scope != tree_.root() || reached_.contains(symbol.name) || symbol.uses.empty())
      values.push_back(name);
  }
  std::ranges::sort(values, std::greater(), &Node::id);
  for (const Node node : FunctionOf(place).Subtree()) {
    if (!node.Is("identifier") && IsValue(node) && SortOf(node) == sort && IsVisible(node, place))
      values.push_back(node);
  }
  std::set<std::string> seen;
  std::erase_if(values, [&](Node value) { return !seen.insert(Squeezed(value.text())).second; });
  return values;
}

const std::vector<Node>& Source::ValuesAt(Node place, Sort sort) const {
  place = StepOf(place);
  const auto [entry, is_new] = values_.try_emplace({place.id(), sort});
  if (is_new) entry->second = FindValues(place, sort);
  return entry->second;
}

std::vector<Node> Source::IndicesAt(Node place) const {
  std::vector<Node> indices = ValuesAt(place, Sort::kInteger);
  std::erase_if(indices, [&](Node value) { return !flow_.IsVarying(value); });
  return indices;
}

std::vector<Node> Source::SizesAt(Node place) const {
  std::vector<Node> sizes = ValuesAt(place, Sort::kInteger);
  // The size of a last tile varies, and is a size all the same.
  const auto is_limit = [&](Node value) {
    const Variable variable = names_.Of(value);
    if (variable == nullptr) return false;
    const bool is_parameter =
        variable->definitions[0].Enclosing("parameter_list", "parameters") != Node();
    return (is_parameter && IsUnused(value)) || CallsLibrary(ValueBefore(value, place), "min") ||
           std::ranges::any_of(variable->uses, [](Node use) {
             return Binary(use.parent()).Is("<", ">=") && Binary(use.parent()).right == use;
           });
  };
  std::erase_if(sizes, [&](Node value) { return flow_.IsVarying(value) && !is_limit(value); });
  return sizes;
}

std::vector<std::string> Source::ElementsAt(Node place) const {
  constexpr int kMostLoops = 2;
  std::vector<std::string> elements;
  const std::vector<Node>& known = ValuesAt(place, Sort::kReal);
  Node loop = is_python() ? Node() : LoopOf(place);
  for (int depth = 0; loop && depth < kMostLoops; ++depth, loop = LoopOf(loop)) {
    const Node counter = CounterOf(loop);
    for (const Node pointer : counter ? ValuesAt(place, Sort::kPointer) : std::vector<Node>()) {
      const Variable array = names_.Of(pointer);
      // One that is only offset, or handed on, is no row.
      const bool is_row =
          array != nullptr && (IsUnused(pointer) || std::ranges::any_of(array->uses, [](Node use) {
                                 return use.parent()["indices"].first().Is("identifier");
                               }));
      std::string element = std::string(pointer.text()) + "[" + std::string(counter.text()) + "]";
      if (is_row && std::ranges::count(known, element, &Node::text) == 0)
        elements.push_back(std::move(element));
    }
  }
  // A matrix that is never read was read at the counters of two loops, with a size for its stride.
  const Node inner = is_python() ? Node() : LoopOf(place);
  for (const Node matrix : LoopOf(inner) ? ValuesAt(place, Sort::kPointer) : std::vector<Node>()) {
    for (const Node stride : IsUnused(matrix) ? SizesAt(place) : std::vector<Node>()) {
      const std::string_view row = CounterOf(LoopOf(inner)).text();
      const std::string_view column = CounterOf(inner).text();
      if (row.empty() || column.empty() || !stride.Is("identifier")) continue;
      elements.push_back(
          fmt::format("{}[{} * {} + {}]", matrix.text(), row, stride.text(), column));
      elements.push_back(
          fmt::format("{}[{} * {} + {}]", matrix.text(), column, stride.text(), row));
    }
  }
  // A tile that is filled and never read was read at two of the indices that are in use here.
  for (const Node tile : is_python() ? std::vector<Node>() : ValuesAt(place, Sort::kPointer)) {
    if (!IsUnused(tile) || !tile.parent().parent().Is("array_declarator")) continue;
    const std::vector<Node> indices = IndicesAt(place);
    const Node statement = syntax::StatementOf(place);
    for (const Node row : indices) {
      for (const Node column : indices) {
        if (row != column &&
            (Mentions(statement, row.text()) || Mentions(statement, column.text())))
          elements.push_back(fmt::format("{}[{}][{}]", tile.text(), row.text(), column.text()));
      }
    }
  }
  for (const Node member : known) {
    for (const Node sibling : SiblingsOf(member)) {
      std::string element(
          member.text().substr(0, member.text().size() - member.last().text().size()));
      element += sibling.text();
      if (std::ranges::count(known, element, &Node::text) == 0 &&
          std::ranges::count(elements, element) == 0)
        elements.push_back(std::move(element));
    }
  }
  return elements;
}

std::vector<Node> Source::SiblingsOf(Node member) const {
  const Variable own = member.Is("field_expression") ? names_.Of(member["field"]) : nullptr;
  if (own == nullptr) return {};
  std::vector<Node> siblings;
  for (const Node name : own->definitions[0].Enclosing("field_declaration_list").Subtree()) {
    if (name.Is("field_identifier") && name != own->definitions[0] &&
        name.parent().Is("field_declaration") &&
        name.parent()["type"].text() == own->definitions[0].parent()["type"].text())
      siblings.push_back(name);
  }
  return siblings;
}

std::vector<std::pair<Node, int>> Source::ReductionsTo(Node vector, Node place) const {
  std::vector<std::pair<Node, int>> reductions;
  const Shape own = sorts_.ShapeOf(vector, place).value_or(Shape());
  if (own.size() != 1 || !IsOnDevice(place)) return reductions;
  for (const Node value : ValuesAt(place, Sort::kReal)) {
    const Shape other = sorts_.ShapeOf(value, place).value_or(Shape());
    for (int axis = 0; axis < 2 && other.size() == 2 && value.Is("identifier"); ++axis) {
      if (other[1 - axis] == own[0]) reductions.emplace_back(value, axis);
    }
  }
  return reductions;
}

NameSet Source::ExtentsOf(Node expression) const {
  NameSet indices;
  for (const Node name : IdentifiersIn(expression)) indices.emplace(name.text());
  NameSet extents;
  for (const Node node : FunctionOf(expression).Subtree()) {
    const Binary test(node);
    if (test.Is("<", ">=") && indices.contains(BaseOf(test.left).text()))
      extents.insert(Squeezed(test.right.text()));
    const bool gives_index =
        expression.Covers(node) || indices.contains(Assignment(node.parent()).target.text());
    if (gives_index && CallsLibrary(node, "arange"))
      extents.insert(Squeezed(node["arguments"].last().text()));
    const std::vector<Node> range =
        node.Is("for_statement") ? ArgumentsOf(node["right"]) : std::vector<Node>();
    if (!range.empty() && indices.contains(node["left"].text()))
      extents.insert(Squeezed(range[range.size() > 1 ? 1 : 0].text()));
  }
  return extents;
}

Code Source::Combine(const Code& left, std::string_view op, const Code& right) const {
  const int level = LevelOf(op, tree_.language());
  const bool regroups = IsAny(op, "+", "&", "&&", "and") ||
                        (op == "*" && right.text.find_first_of("/%") == std::string::npos);
  return {left.At(level) + " " + std::string(op) + " " + right.At(level + (regroups ? 0 : 1)),
          level};
}

std::string Source::Terminated(const std::string& code) const {
  return is_python() || code.ends_with(';') || code.ends_with('}') ? code : code + ";";
}

syntax::Edit Source::InsertAfter(Node statement, const std::string& code) const {
  const syntax::Text& text = tree_.text();
  // After a comment on the same line, but not after more code there.
  const size_t end = statement.span().end;
  const size_t line_end = text.LinesOf({end, end}).end - 1;
  const std::string_view rest = Trim(text.View({end, std::max(line_end, end)}));
  const size_t at = rest.starts_with(is_python() ? "#" : "//") ? line_end : end;
  return {{at, at}, "\n" + std::string(text.IndentAt(statement.span().begin)) + Terminated(code)};
}

syntax::Edit Source::InsertBefore(Node statement, const std::string& code) const {
  // A pragma must stay next to its loop.
  Node first = statement;
  for (const Node sibling : statement.parent().children()) {
    if (sibling == statement) break;
    first = sibling.Is("preproc_call") ? sibling : statement;
  }
  const std::string indent(tree_.text().IndentAt(statement.span().begin));
  if (first == statement) {
    const size_t at = statement.span().begin;
    return {{at, at}, Terminated(code) + "\n" + indent};
  }
  const size_t at = tree_.text().LinesOf(first.span()).begin;
  return {{at, at}, indent + Terminated(code) + "\n"};
}

}  // namespace heddle::fix
