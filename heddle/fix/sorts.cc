#include "heddle/fix/sorts.h"

#include <algorithm>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

// A chain of aliases and of `auto` is followed this far, which also ends one that is a circle.
constexpr int kLongestChain = 12;

Sort OfNumber(std::string_view text) { return RealOf(text) ? Sort::kReal : Sort::kInteger; }

bool IsTest(const Binary& binary) {
  return binary.IsOrdering() || binary.Is("==", "!=", "&&", "||", "and", "or", "is", "is not");
}

// An operand of an unknown sort says nothing against the other.
Sort Wider(Sort one, Sort other) {
  if (one == Sort::kOther || other == Sort::kOther) return std::min(one, other);
  return std::max(one, other);
}

std::optional<Shape> Broadcast(const std::optional<Shape>& one, const std::optional<Shape>& other) {
  if (!one || !other) return std::nullopt;
  Shape wide = one->size() < other->size() ? *other : *one;
  const Shape& narrow = one->size() < other->size() ? *one : *other;
  for (size_t i = 0, at = wide.size() - narrow.size(); i < narrow.size(); ++i, ++at)
    wide[at] = std::max(wide[at], narrow[i]);
  return wide;
}

}  // namespace

Sorts::Sorts(const syntax::Tree& tree, const syntax::Names& names, const Trace& trace)
    : tree_(tree),
      names_(names),
      trace_(trace),
      line_starts_(tree.text().LineStarts()),
      known_(tree.nodes().size()) {}

int64_t Sorts::LineOf(size_t offset) const {
  return std::ranges::upper_bound(line_starts_, offset) - line_starts_.begin() - 1;
}

const Trace::Value* Sorts::ValueOf(Node identifier, Node place) const {
  const auto found = trace_.values.find(
      {std::string(FunctionOf(place)["name"].text()), std::string(identifier.text())});
  if (found == trace_.values.end()) return nullptr;
  const Trace::Value* latest = found->second.data();
  for (const Trace::Value& value : found->second) {
    if (value.line <= LineOf(place.span().end)) latest = &value;
  }
  return latest;
}

Sort Sorts::Of(Node identifier, Node place) const {
  if (!tree_.is_python() || !identifier.Is("identifier")) return Of(identifier);
  const Trace::Value* value = ValueOf(identifier, place);
  if (value != nullptr) return value->sort;
  // Inside a kernel that a GPU has run, integers are the best guess.
  const bool is_unseen = !trace_.sees_kernels && names_.Of(identifier) != nullptr &&
                         names_.Of(identifier)->scope.parent().Is("decorated_definition");
  return is_unseen ? Sort::kInteger : Sort::kOther;
}

Sort Sorts::Of(Node expression) const {
  if (!expression) return Sort::kOther;
  std::optional<Sort>& known = known_[expression.id()];
  if (!known) known = Infer(expression);
  return *known;
}

Sort Sorts::Infer(Node expression) const {
  if (syntax::IsNumber(expression)) return OfNumber(expression.text());
  if (!tree_.is_python()) {
    const Type type = TypeOf(expression, kLongestChain);
    return type.depth > 0 ? Sort::kPointer : type.element;
  }
  if (expression.Is("identifier")) return Of(expression, expression);
  if (const Binary binary(expression); binary) {
    if (IsTest(binary)) return Sort::kMask;
    return binary.Is("/") ? Sort::kReal : Wider(Of(binary.left), Of(binary.right));
  }
  if (expression.Is("not_operator")) return Sort::kMask;
  if (expression.Is("parenthesized_expression", "unary_operator", "conditional_expression"))
    return Of(expression.first());
  if (expression.Is("subscript")) {
    const Node owner = expression["value"];
    // As in x.shape[0], and in meta["BLOCK"] of a grid.
    const bool is_size = owner["attribute"].text() == "shape" || expression.last().Is("string");
    return is_size ? Sort::kInteger : Of(owner);
  }
  if (expression.Is("attribute"))
    return expression["attribute"].text() == "T" ? Of(expression["object"]) : Sort::kOther;
  return expression.Is("call") ? OfPythonCall(expression) : Sort::kOther;
}

Sort Sorts::OfPythonCall(Node call) const {
  const std::string_view callee = CalleeOf(call).text();
  if (IsAny(callee, "program_id", "num_programs", "arange", "cdiv", "next_power_of_2", "stride",
            "size", "numel", "len", "int"))
    return Sort::kInteger;
  if (IsAny(callee, "range", "static_range", "store") || call["function"].Is("subscript"))
    return Sort::kOther;
  // What a name is given says what the call has returned.
  if (const Assignment owner(call.parent()); owner.target.Is("identifier") && owner.IsPlain()) {
    const auto found = trace_.values.find(
        {std::string(FunctionOf(call)["name"].text()), std::string(owner.target.text())});
    if (found != trace_.values.end()) {
      const auto later = std::ranges::find_if(found->second, [&](const Trace::Value& value) {
        return value.line > LineOf(call.span().end);
      });
      return later == found->second.end() ? found->second.back().sort : later->sort;
    }
  }
  if (callee == "to")
    return Contains(call["arguments"].text(), "int") ? Sort::kInteger : Sort::kReal;
  if (IsAny(callee, "min", "max", "minimum", "maximum")) {
    const Sort first = Of(call["arguments"].first());
    return first == Sort::kOther ? Sort::kReal : first;
  }
  return Sort::kReal;
}

Sorts::Type Sorts::Named(Node type, int budget) const {
  if (budget == 0 || !type) return {};
  if (type.Is("type_descriptor")) {
    Type named = Named(type["type"], budget - 1);
    named.depth += static_cast<int>(std::ranges::count(type["declarator"].text(), '*'));
    return named;
  }
  if (type.Is("qualified_identifier")) return Named(type["name"], budget - 1);
  if (type.Is("template_type")) {
    Type element = Named(type["arguments"].first(), budget - 1);
    ++element.depth;
    return IsAny(type["name"].text(), "vector", "array", "span", "unique_ptr") ? element : Type();
  }
  if (const syntax::Symbol* alias = names_.Of(type); alias != nullptr) {
    const Node definition = alias->definitions[0].parent();
    if (definition.Is("type_definition", "alias_declaration"))
      return Named(definition["type"], budget - 1);
    return {definition.type().ends_with("_specifier") ? Sort::kOther : Sort::kReal};
  }
  const std::string_view name = type.text();
  if (name == "bool") return {Sort::kMask};
  for (const char* word : {"float", "double", "half", "fp8", "__m"}) {
    if (Contains(name, word)) return {Sort::kReal};
  }
  for (const char* word : {"int", "size_t", "long", "short", "unsigned", "diff_t", "char"}) {
    if (Contains(name, word)) return {Sort::kInteger};
  }
  return {};
}

Sorts::Type Sorts::Declared(Node identifier, int budget) const {
  const syntax::Symbol* symbol = names_.Of(identifier);
  if (symbol == nullptr) {
    if (IsAny(identifier.text(), "INFINITY", "FLT_MAX", "FLT_MIN", "M_PI")) return {Sort::kReal};
    return {identifier.text() == "warpSize" ? Sort::kInteger : Sort::kOther};
  }
  Node declarator = symbol->definitions[0].parent();
  if (declarator.Is("preproc_def")) {
    const std::string_view body = declarator["value"].text();
    return {Contains(body, ".") || Contains(body, "INF") ? Sort::kReal : Sort::kInteger};
  }
  if (declarator.Is("enumerator", "preproc_params")) return {Sort::kInteger};
  int depth = 0;
  Node value;
  for (; declarator.type().ends_with("_declarator"); declarator = declarator.parent()) {
    depth += declarator.Is("pointer_declarator", "array_declarator") ? 1 : 0;
    if (declarator.Is("init_declarator")) value = declarator["value"];
  }
  if (declarator["type"].text() == "auto") return TypeOf(value, budget - 1);
  Type type = Named(declarator["type"], budget - 1);
  type.depth += depth;
  return type;
}

Sorts::Type Sorts::TypeOfCall(Node call, int budget) const {
  const Node callee = CalleeOf(call);
  const Node first = call["arguments"].first();
  if (call["function"].Is("primitive_type")) return Named(callee, budget);
  if (callee.text().ends_with("_cast")) return Named(call["function"]["arguments"].first(), budget);
  if (call["function"].Is("field_expression")) {
    if (IsAny(callee.text(), "data", "begin", "end", "get"))
      return TypeOf(call["function"].first(), budget);
    if (IsAny(callee.text(), "size", "thread_rank", "meta_group_rank", "meta_group_size"))
      return {Sort::kInteger};
  }
  const syntax::Symbol* own = names_.Of(callee);
  const Node definition = own != nullptr ? own->definitions[0].parent() : Node();
  if (definition.Is("function_declarator")) {
    // That of a template depends on its arguments.
    const bool is_template = bool{definition.Enclosing("template_declaration")};
    const Type returned = Declared(callee, budget);
    return is_template && returned.element == Sort::kReal && first
               ? Type{Of(first) == Sort::kInteger ? Sort::kInteger : Sort::kReal}
               : returned;
  }
  if (definition.Is("preproc_function_def") || IsAny(callee.text(), "min", "max", "abs", "clamp"))
    return TypeOf(first, budget);
  return {Sort::kReal};
}

Sorts::Type Sorts::TypeOf(Node expression, int budget) const {
  if (budget == 0 || !expression) return {};
  if (syntax::IsNumber(expression)) return {OfNumber(expression.text())};
  if (const Binary binary(expression); binary) {
    if (IsTest(binary)) return {Sort::kMask};
    const Type left = TypeOf(binary.left, budget);
    const Type right = TypeOf(binary.right, budget);
    if (left.depth + right.depth > 0) return left.depth > 0 ? left : right;
    return {Wider(left.element, right.element)};
  }
  if (expression.Is("unary_expression") && expression["operator"].Is("!")) return {Sort::kMask};
  if (expression.Is("parenthesized_expression", "unary_expression"))
    return TypeOf(expression.last(), budget);
  if (IsConditional(expression)) return TypeOf(expression["consequence"], budget);
  if (expression.Is("cast_expression")) return Named(expression["type"], budget);
  if (expression.Is("sizeof_expression")) return {Sort::kInteger};
  if (expression.Is("subscript_expression", "pointer_expression")) {
    Type type = TypeOf(expression["argument"], budget);
    type.depth = std::max(0, type.depth + (expression["operator"].Is("&") ? 1 : -1));
    if (type.element == Sort::kOther && type.depth == 0) type.element = Sort::kReal;
    return type;
  }
  if (expression.Is("field_expression")) {
    if (names_.Of(expression["field"]) != nullptr) return Declared(expression["field"], budget);
    // A part of a float4, or of blockIdx.
    return {TypeOf(expression["argument"], budget).element == Sort::kReal ? Sort::kReal
                                                                          : Sort::kInteger};
  }
  if (IsCall(expression)) return TypeOfCall(expression, budget);
  if (!expression.Is("identifier")) return {};
  const syntax::Symbol* symbol = names_.Of(expression);
  if (symbol != nullptr && symbol->definitions[0].parent().Is("function_declarator")) {
    // The grammar takes `std::vector<float> row(n);` for the declaration of a function.
    const Node declaration = symbol->definitions[0].parent().parent();
    if (!declaration.Is("declaration") || !FunctionOf(declaration)) return {};
  }
  return Declared(expression, budget);
}

std::optional<Shape> Sorts::ShapeOf(Node expression, Node place) const {
  expression = Bare(expression);
  if (syntax::IsNumber(expression)) return Shape();
  if (expression.Is("identifier")) {
    const Trace::Value* value = ValueOf(expression, place);
    return value != nullptr ? std::optional(value->shape) : std::nullopt;
  }
  if (const Binary binary(expression); binary)
    return Broadcast(ShapeOf(binary.left, place), ShapeOf(binary.right, place));
  if (expression.Is("unary_operator")) return ShapeOf(expression.last(), place);
  if (!expression.Is("subscript")) return std::nullopt;
  std::optional<Shape> shape = ShapeOf(expression["value"], place);
  const std::vector<Node> parts = expression.children();
  for (size_t axis = 0; shape && axis + 1 < parts.size(); ++axis) {
    const Node index = parts[axis + 1];
    if (axis > shape->size() || !index.Is("none", "slice")) return std::nullopt;
    if (index.Is("none")) shape->insert(shape->begin() + axis, 1);
  }
  return shape;
}

}  // namespace heddle::fix
