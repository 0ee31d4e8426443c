// Templates that change one expression.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "heddle/core/text.h"
#include "heddle/fix/source.h"
#include "heddle/syntax/roles.h"

namespace heddle::fix {
namespace {

using syntax::Node;

// A smaller integer is a step or a count of its own, and does not stand for a size.
constexpr int64_t kSmallestSize = 3;
// A larger one may stand for infinity.
constexpr int64_t kLargestOrdinaryStart = 999;
// A name costs one more for this many others that are declared nearer.
constexpr int kNamesPerCost = 5;
// Swaps grow with the square of a statement's names, and pairs of them with the fourth power. The
// second limit is the number of swaps among seven names.
constexpr size_t kMostNamesToSwap = 12;
constexpr size_t kMostSwapsToPair = 21;

bool IsComparison(Node node) {
  return node.Is("binary_expression") && node["operator"].Is("<", "<=", ">", ">=");
}

class Mutator {
 public:
  Mutator(const Source& source, std::vector<Mutation>& mutations)
      : source_(source), mutations_(mutations) {}

  void Run() {
    for (const Node node : source_.tree().nodes()) {
      if (IsIndex(node)) indices_.push_back(node);
    }
    for (const Node node : source_.tree().nodes()) {
      if (node.Is("binary_expression")) OnOperator(node);
      if (IsNumber(node) || node.Is("preproc_arg")) OnNumber(node);
      if (node.Is("identifier") && IsExpression(node) && node.field() != "function") OnName(node);
      if (node.Is("call_expression")) OnCall(node);
      if (IsIndex(node)) OnIndex(node);
      if (node.Is("function_definition")) OnFunction(node);
      if (IsStatement(node) && node.Is("expression_statement", "declaration", "return_statement"))
        OnStatement(node);
      if (node.Is("assignment_expression") && node["operator"].Is("+=", "=")) {
        Replace(node["operator"].Is("+=") ? Kind::kAssign : Kind::kOperator, node["operator"],
                node["operator"].Is("+=") ? "=" : "+=");
      }
      if (node.Is("identifier") && Contains(node.text(), "_M") && Contains(node.text(), "FLT"))
        Replace(Kind::kInfinity, node,
                node.parent().Is("unary_expression") ? "INFINITY" : "-INFINITY");
    }
  }

 private:
  void Replace(Kind kind, Node node, const std::string& code, int cost = kUsual) {
    mutations_.push_back({kind, {{node.span(), code}}, cost});
  }
  bool IsInteger(Node node) const { return source_.SortOf(node) == Sort::kInteger; }

  // Arithmetic that picks an element: a subscript, an offset from a pointer, or a variable for one.
  bool IsIndex(Node node) const {
    const Node parent = node.parent();
    if (!IsExpression(node)) return false;
    if (parent.Is("subscript_argument_list")) return true;
    const bool initial =
        parent.Is("init_declarator") &&
        !parent.parent().parent().Is("for_statement", "translation_unit", "declaration_list");
    return (initial || parent.Is("argument_list", "return_statement")) &&
           node.Is("binary_expression") &&
           (IsInteger(node) || source_.SortOf(node) == Sort::kPointer);
  }

  void OnOperator(Node node) {
    const Node op = node["operator"];
    const Node left = node["left"];
    const Node right = node["right"];
    if (op.Is("/") && IsInteger(node))
      Replace(Kind::kCeiling, left, fmt::format("({} + {} - 1)", left.text(), Grouped(right)),
              Contains(left.text(), "- 1") ? kAlreadyDone : kUsual);
    if (op.Is(">>"))
      Replace(Kind::kCeiling, left, fmt::format("({} + (1 << {}) - 1)", left.text(), right.text()),
              kCommon);
    if (IsComparison(node)) {
      const std::string direction(op.text().substr(0, 1));
      const bool in_loop_head = node.parent().Is("for_statement");
      Replace(Kind::kComparison, op, op.text().size() == 1 ? direction + "=" : direction,
              in_loop_head && op.Is("<") ? kOccasional : kUsual);
      Replace(Kind::kOperator, op,
              (direction == "<" ? ">" : "<") + std::string(op.text().substr(1)));
      // `i + tile <= n` stops before a partial tile.
      if (op.Is("<=", "<") && left["operator"].Is("+"))
        Replace(Kind::kCeiling, node, fmt::format("{} < {}", left["left"].text(), right.text()),
                kCommon);
      if (in_loop_head && IsInteger(right)) {
        for (const Node limit : source_.Visible(node, Sort::kInteger)) {
          if (!Mentions(node, limit.text()))
            Replace(Kind::kGuard, node,
                    fmt::format("{} && {} < {}", node.text(), left.text(), limit.text()),
                    kUncommon);
        }
      }
    }
    if (op.Is("+", "-", "*", "/", "%", "&&", "||")) {
      for (const Node kept : {left, right}) {
        const Node dropped = kept == left ? right : left;
        const bool by_one = dropped.text() == "1" && op.Is("+", "-");
        Replace(by_one ? Kind::kPlusOne : Kind::kDropOperand, node, std::string(kept.text()),
                by_one ? kUsual : kCommon);
      }
      const std::map<std::string_view, std::string> others{
          {"+", "-"}, {"-", "+"},   {"*", "/"},  {"/", IsInteger(node) ? "%" : "*"},
          {"%", "/"}, {"&&", "||"}, {"||", "&&"}};
      Replace(Kind::kOperator, op, others.at(op.type()), IsInteger(node) ? kOccasional : kUsual);
      if (op.Is("-"))
        Replace(Kind::kSwap, node, fmt::format("{} - {}", right.text(), Grouped(left)),
                kOccasional);
    }
  }

  void OnNumber(Node node) {
    const std::string_view text = Trim(node.text());
    int64_t value = 0;
    if (std::from_chars(text.begin(), text.end(), value).ptr == text.end()) {
      const std::string blank = node.text().starts_with(' ') ? " " : "";
      int cost = value > 1 ? kUsual : kUncommon;
      for (const int64_t other : {value * 2, value / 2, value + 1, value - 1, value * 4}) {
        if (other >= 0 && other != value)
          Replace(Kind::kConstant, node, blank + std::to_string(other), cost++);
      }
      for (const Node name :
           value >= kSmallestSize ? source_.Visible(node, Sort::kInteger) : std::vector<Node>())
        Replace(Kind::kRename, node, std::string(name.text()), kOccasional);
    }
    const Node whole = node.parent().Is("unary_expression") ? node.parent() : node;
    const bool starts_real =
        whole.parent().Is("init_declarator", "assignment_expression", "conditional_expression",
                          "argument_list", "preproc_def");
    if (starts_real && (source_.SortOf(node) == Sort::kReal || value == 0 ||
                        value > kLargestOrdinaryStart || value < 0)) {
      Replace(Kind::kInfinity, whole, node.Is("preproc_arg") ? " (-INFINITY)" : "-INFINITY",
              whole != node || text.starts_with('-') ? kUsual : kCommon);
      if (value != 0) Replace(Kind::kReset, whole, "0", kRare);
    }
  }

  void OnName(Node node) {
    const Sort sort = source_.SortOf(node);
    if (sort == Sort::kOther || node.parent().Is("update_expression")) return;
    int distance = 0;
    for (const Node other : source_.Visible(node, sort)) {
      if (other.text() == node.text()) continue;
      // Names that differ only in case, as a tile's full and actual size do, are the likeliest
      // slip.
      const bool alike = Lower(other.text()) == Lower(node.text());
      const bool both_parameters =
          other.parent().Is("parameter_declaration") &&
          source_.names().Of(node)->definitions[0].parent().Is("parameter_declaration");
      int cost = alike ? kUsual : kCommon;
      if (!alike && !both_parameters) {
        cost = kOccasional + distance / kNamesPerCost;
        ++distance;
      }
      Replace(Kind::kRename, node, std::string(other.text()), cost);
    }
    if (sort == Sort::kInteger &&
        (IsComparison(node.parent()) ||
         node.parent().Is("conditional_expression", "init_declarator", "argument_list"))) {
      for (const char* step : {" + 1", " - 1"})
        Replace(Kind::kPlusOne, node, std::string(node.text()) + step,
                node.parent().Is("conditional_expression") ? kUsual : kOccasional);
    }
    if (sort == Sort::kInteger && node.parent()["operator"].Is("*") && node.field() == "left")
      Replace(Kind::kWiden, node, "(size_t)" + std::string(node.text()));
    if (sort == Sort::kInteger &&
        source_.SortOf(node.Enclosing("init_declarator")["value"]) == Sort::kReal)
      Replace(Kind::kScale, node, fmt::format("sqrtf({})", node.text()));
  }

  void OnCall(Node node) {
    const Node callee = node["function"];
    const std::vector<Node> arguments = node["arguments"].children();
    for (size_t i = 0; i < arguments.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        if (source_.SortOf(arguments[i]) != source_.SortOf(arguments[j])) continue;
        mutations_.push_back({Kind::kSwap,
                              {{arguments[i].span(), arguments[j].text()},
                               {arguments[j].span(), arguments[i].text()}},
                              i == j + 1 ? kUsual : kCommon});
      }
    }
    for (const auto& [from, to] :
         {std::pair{"min", "max"}, {"max", "min"}, {"exp2", "exp"}, {"rsqrt", "sqrt"}}) {
      if (Contains(callee.text(), from))
        Replace(Kind::kOperator, callee, ReplaceAll(callee.text(), from, to));
    }
    if (!IsExponential(node) || arguments.size() != 1) return;
    for (const Node other : node.Enclosing("function_definition").Subtree()) {
      // Whatever holds a maximum: the target of an assignment from max, or any real in scope.
      const bool takes_max = other.Is("assignment_expression") &&
                             Contains(other["right"].text(), "max") && other.id() < node.id();
      if (takes_max)
        Replace(Kind::kSubtractMax, arguments[0],
                fmt::format("{} - {}", arguments[0].text(), other["left"].text()));
    }
    for (const Node name : source_.Visible(node, Sort::kReal))
      Replace(Kind::kSubtractMax, arguments[0],
              fmt::format("{} - {}", arguments[0].text(), name.text()), kCommon);
    Replace(Kind::kOperator, arguments[0], "-" + Grouped(arguments[0]));
  }

  void OnIndex(Node node) {
    const Node function = node.Enclosing("function_definition");
    const bool is_pointer = source_.SortOf(node) == Sort::kPointer;
    Node base = node;
    while (base.Is("binary_expression")) base = base["left"];
    for (const Node other : indices_) {
      if (other == node || !function.Covers(other) || !other.Is("binary_expression") ||
          !node.Is("binary_expression"))
        continue;
      Node other_base = other;
      while (other_base.Is("binary_expression")) other_base = other_base["left"];
      const bool other_is_pointer = source_.SortOf(other) == Sort::kPointer;
      std::string offset(other_is_pointer
                             ? Trim(other.text().substr(other_base.text().size())).substr(1)
                             : other.text());
      Replace(Kind::kBorrowIndex, node,
              is_pointer ? fmt::format("{} + {}", base.text(), Trim(offset))
                         : std::string(Trim(offset)));
      // Or only one of its terms is missing here.
      for (Node sum = other; sum["operator"].Is("+"); sum = sum["left"]) {
        if (!Contains(node.text(), sum["right"].text()))
          Replace(Kind::kAddTerm, node, fmt::format("{} + {}", node.text(), sum["right"].text()));
      }
    }
    const std::vector<Node> integers =
        node.Is("binary_expression") ? source_.Visible(node, Sort::kInteger) : std::vector<Node>();
    for (const Node index : integers) {
      if (Mentions(node, index.text())) continue;
      Replace(Kind::kAddTerm, node, fmt::format("{} + {}", node.text(), index.text()), kOccasional);
      for (const Node factor : node.Subtree()) {
        if (factor.Is("identifier") && factor.field() == "right" &&
            factor.parent()["operator"].Is("*"))
          Replace(Kind::kAddTerm, factor, fmt::format("{} * {}", factor.text(), index.text()),
                  kOccasional);
      }
      for (const Node size :
           index.parent().Is("parameter_declaration") ? std::vector<Node>() : integers) {
        if (size.parent().Is("parameter_declaration"))
          Replace(Kind::kAddTerm, node,
                  fmt::format("{} + {} * {}", node.text(), index.text(), size.text()), kUncommon);
      }
    }
  }

  // Two parameters change places throughout a function.
  void OnFunction(Node function) {
    std::vector<const syntax::Symbol*> earlier;
    for (const Node parameter : ParametersOf(function)) {
      const syntax::Symbol* symbol = source_.names().Of(DeclaredName(parameter));
      if (symbol == nullptr || symbol->uses.empty()) continue;
      for (const syntax::Symbol* other : earlier) {
        if (source_.SortOf(other->definitions[0]) != source_.SortOf(symbol->definitions[0]))
          continue;
        Mutation& swap = mutations_.emplace_back(
            Mutation{Kind::kSwap, {}, other == earlier.back() ? kCommon : kUncommon});
        for (const Node use : symbol->uses) swap.edits.push_back({use.span(), other->name});
        for (const Node use : other->uses) swap.edits.push_back({use.span(), symbol->name});
      }
      earlier.push_back(symbol);
    }
  }

  // Two names change places throughout a statement, and for an index two more do as well.
  void OnStatement(Node statement) {
    std::map<std::string_view, std::vector<Node>> uses;
    for (const Node node : statement.Subtree()) {
      const bool is_target =
          statement.first().Is("assignment_expression") && statement.first()["left"].Covers(node);
      if (node.Is("identifier") && IsExpression(node) && !is_target &&
          source_.SortOf(node) != Sort::kOther)
        uses[node.text()].push_back(node);
    }
    std::vector<syntax::Edits> swaps;
    for (auto a = uses.begin(); a != uses.end() && uses.size() <= kMostNamesToSwap; ++a) {
      for (auto b = std::next(a); b != uses.end(); ++b) {
        const Sort sort = source_.SortOf(a->second[0]);
        if (sort != source_.SortOf(b->second[0])) continue;
        syntax::Edits edits;
        for (const Node node : a->second) edits.push_back({node.span(), b->first});
        for (const Node node : b->second) edits.push_back({node.span(), a->first});
        mutations_.push_back({Kind::kSwap, edits, sort == Sort::kInteger ? kUncommon : kUsual});
        if (sort == Sort::kInteger && edits.size() == 2) swaps.push_back(edits);
      }
    }
    for (size_t i = 0; i < swaps.size() && swaps.size() <= kMostSwapsToPair; ++i) {
      for (size_t j = 0; j < i; ++j) {
        const syntax::Edits both{swaps[i][0], swaps[i][1], swaps[j][0], swaps[j][1]};
        std::set<size_t> places;
        for (const syntax::Edit& edit : both) places.insert(edit.span.begin);
        if (places.size() == both.size()) mutations_.push_back({Kind::kSwap, both, kTwoSwaps});
      }
    }
  }

  const Source& source_;
  std::vector<Mutation>& mutations_;
  std::vector<Node> indices_;
};

}  // namespace

void MutateExpressions(const Source& source, std::vector<Mutation>& mutations) {
  Mutator(source, mutations).Run();
}

}  // namespace heddle::fix
