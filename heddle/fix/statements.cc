// Templates that add what is missing: a guard, a mask, a barrier, a reset, a rescale.

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/fix/source.h"
#include "heddle/syntax/roles.h"

namespace heddle::fix {
namespace {

using syntax::Node;

// A chain of initial values is followed this far, which also ends one that refers to itself.
constexpr int kLongestChain = 8;

bool IsLoop(Node node) { return node.Is("for_statement", "while_statement"); }

std::string Activation(UnaryOp activation, std::string_view z) {
  if (activation == UnaryOp::kRelu) return fmt::format("fmaxf({}, 0.0f)", z);
  if (activation == UnaryOp::kGelu) return fmt::format("0.5f * {0} * erfcf(-0.70710678f * {0})", z);
  if (activation == UnaryOp::kSilu) return fmt::format("{0} / (1.0f + expf(-{0}))", z);
  return fmt::format("{0} / (1.0f + expf(-1.5957691f * ({0} + 0.044715f * {0} * {0} * {0})))", z);
}

class Mutator {
 public:
  Mutator(const Source& source, UnaryOp activation, std::vector<Mutation>& mutations)
      : source_(source), activation_(activation), mutations_(mutations) {}

  void Run() {
    for (const Node node : source_.tree().nodes()) {
      Node value;
      if (node.Is("assignment_expression")) value = node["right"];
      if (node.Is("init_declarator")) value = node["value"];
      if (value && source_.SortOf(value) == Sort::kReal && node.Enclosing("function_definition"))
        OnValue(node, value);
      if (node.Is("assignment_expression") && node.parent().Is("expression_statement"))
        OnAssignment(node);
      if (node.Is("function_definition")) OnFunction(node);
      if (IsExponential(node)) OnExponential(node);
    }
  }

 private:
  void Add(Kind kind, syntax::Edit edit, int cost = kUsual) {
    mutations_.push_back({kind, {std::move(edit)}, cost});
  }

  // Conditions "index < size" that could keep `place` within bounds, each with its cost.
  std::map<std::pair<std::string, std::string>, int> Bounds(Node place) const {
    const Node function = place.Enclosing("function_definition");
    const std::vector<Node> visible = source_.Visible(place, Sort::kInteger);
    const auto is_visible = [&](Node expression) {
      const std::vector<Node> inside = expression.Subtree();
      return std::all_of(inside.begin(), inside.end(), [&](Node leaf) {
        return !leaf.Is("identifier") ||
               std::any_of(visible.begin(), visible.end(),
                           [&](Node name) { return name.text() == leaf.text(); });
      });
    };
    std::map<std::pair<std::string, std::string>, int> bounds;
    std::map<std::string, int> indices;
    for (const Node node : function.Subtree()) {
      const bool sum = node["operator"].Is("+") && node["left"].Is("identifier") &&
                       node["right"].Is("identifier");
      const bool varies = node.Is("identifier") && source_.InitialValue(node) &&
                          source_.names().Of(node)->scope != source_.tree().root();
      if ((sum || varies) && is_visible(node)) {
        int& cost = indices.try_emplace(std::string(node.text()), kUncommon).first->second;
        if (place.Covers(node)) cost = sum ? kUsual : kCommon;
      }
      // A comparison that is made elsewhere in the function is the likeliest.
      if (node["operator"].Is("<", ">=") && node.Is("binary_expression") &&
          !node.parent().Is("for_statement") && is_visible(node)) {
        bounds[{std::string(node["left"].text()), std::string(node["right"].text())}] = kUsual;
      }
    }
    // A tile's start plus the position in it may be written nowhere.
    for (const Node position : visible) {
      for (const Node start : Mentions(place, position.text()) &&
                                      position.parent().parent().parent().Is("for_statement")
                                  ? visible
                                  : std::vector<Node>()) {
        if (start.id() < position.id() && source_.names().Of(start)->scope != source_.tree().root())
          indices.try_emplace(fmt::format("{} + {}", start.text(), position.text()), kRare);
      }
    }
    for (const auto& [index, cost] : indices) {
      for (const Node size : visible) {
        if (size.parent().Is("parameter_declaration") &&
            !Contains(" " + index + " ", fmt::format(" {} ", size.text())))
          bounds.try_emplace({index, std::string(size.text())}, cost + 1);
      }
    }
    return bounds;
  }

  void OnValue(Node owner, Node value) {
    if (Contains(value.text(), "[") || Contains(value.text(), "*")) {
      const bool loads = value.Is("subscript_expression");
      for (const auto& [bound, cost] : Bounds(owner)) {
        const std::string inside =
            fmt::format("{} < {} ? {} : ", bound.first, bound.second, value.text());
        if (loads || IsExponential(value)) Add(Kind::kGuard, {value.span(), inside + "0.0f"}, cost);
        if (!loads && !owner["operator"].Is("+=", "*="))
          Add(Kind::kMask, {value.span(), inside + "-INFINITY"}, cost);
      }
    }
    const Node target = owner.Is("init_declarator") ? owner["declarator"] : owner["left"];
    const bool is_scale = Contains(value.text(), "sqrt") ||
                          Contains(Lower(target.text()), "scale") || value.text().starts_with("1.");
    for (const Node size : source_.Visible(owner, Sort::kInteger)) {
      if (!size.parent().Is("parameter_declaration")) continue;
      if (is_scale)
        Add(Kind::kScale, {value.span(), fmt::format("1.0f / sqrtf({})", size.text())}, kCommon);
      if (!IsNumber(value))
        Add(Kind::kScale,
            {value.span(), fmt::format("{} / sqrtf({})", Grouped(value), size.text())},
            kGuessedScale);
    }
    for (const Node factor :
         IsNumber(value) ? std::vector<Node>() : source_.Visible(owner, Sort::kReal)) {
      // A factor that nothing uses was probably meant for here.
      Add(Kind::kScale, {value.span(), fmt::format("{} * {}", Grouped(value), factor.text())},
          source_.names().Of(factor)->uses.empty() ? kUsual : kGuessedFactor);
    }
  }

  void OnAssignment(Node assignment) {
    const Node statement = assignment.parent();
    const Node target = assignment["left"];
    if (target.Is("subscript_expression")) {
      const Node branch = statement.parent().Is("compound_statement") ? statement.parent().parent()
                                                                      : statement.parent();
      for (const auto& [bound, cost] : Bounds(statement)) {
        const std::string condition = bound.first + " < " + bound.second;
        const Node test = branch.Is("if_statement") ? branch["condition"]["value"] : Node();
        if (test)
          Add(Kind::kGuard,
              {test.span(),
               fmt::format("{} && {}", condition,
                           test["operator"].Is("||") ? Grouped(test) : std::string(test.text()))},
              cost);
        if (!test)
          Add(Kind::kGuard,
              {{statement.span().begin, statement.span().begin}, "if (" + condition + ") "},
              cost + 1);
      }
    }
    const syntax::Symbol* sum = source_.names().Of(BaseOf(target));
    if (sum == nullptr || !assignment["operator"].Is("+=")) return;
    for (Node loop = statement.parent(); loop && !loop.Is("function_definition");
         loop = loop.parent()) {
      if (!IsLoop(loop) || !IsStatement(loop)) continue;
      if (!loop.Covers(sum->definitions[0]))
        Add(Kind::kReset, source_.InsertBefore(loop, LoopsOver(target, loop.parent()) +
                                                         std::string(target.text()) + " = 0;"));
    }
  }

  // The heads of the loops inside `block` whose variables pick the element of `target`.
  static std::string LoopsOver(Node target, Node block) {
    std::string heads;
    for (Node loop = target.Enclosing("for_statement"); block.Covers(loop);
         loop = loop.Enclosing("for_statement")) {
      if (!Mentions(target, DeclaredName(loop["initializer"]).text())) continue;
      heads.insert(
          0,
          std::string(Trim(loop.text().substr(0, loop["body"].span().begin - loop.span().begin))) +
              " ");
    }
    return heads;
  }

  void OnExponential(Node call) {
    // As a factor that fades old sums: exp(old_max - new_max).
    const Node declarator = call.parent();
    if (declarator.Is("init_declarator") && call["arguments"].first()["operator"].Is("-"))
      Rescale(declarator.parent(), std::string(declarator["declarator"].text()));

    // As part of an activation of one variable.
    std::set<std::string> inputs;
    for (const Node node : call["arguments"].Subtree()) {
      if (node.Is("identifier", "subscript_expression") && source_.SortOf(node) == Sort::kReal &&
          !node.parent().Is("subscript_expression"))
        inputs.emplace(node.text());
    }
    std::vector<Node> places{call};
    const syntax::Symbol* kept =
        declarator.Is("init_declarator") ? source_.names().Of(declarator["declarator"]) : nullptr;
    if (kept != nullptr && !kept->uses.empty()) places.push_back(kept->uses.back());
    for (const Node start : inputs.size() == 1 ? places : std::vector<Node>()) {
      for (Node place = start.parent();
           place.type().ends_with("_expression") && !place.Is("assignment_expression");
           place = place.parent()) {
        const std::string& z = *inputs.begin();
        const bool tight = place.field() == "right" && place.parent().Is("binary_expression");
        Add(Kind::kActivation,
            {place.span(),
             tight ? "(" + Activation(activation_, z) + ")" : Activation(activation_, z)},
            kCommon);
        Add(Kind::kActivation, {place.span(), fmt::format("1.0f / (1.0f + expf(-{}))", z)},
            kOccasional);
      }
    }
  }

  void Rescale(Node after, const std::string& factor, int cost = kUsual) {
    std::string lines;
    for (const Node node : after.parent().Subtree()) {
      const syntax::Symbol* sum =
          node.Is("assignment_expression") ? source_.names().Of(BaseOf(node["left"])) : nullptr;
      if (sum == nullptr || node.id() < after.id() || after.parent().Covers(sum->definitions[0]))
        continue;
      const std::string target(node["left"].text());
      if (node["operator"].Is("+=")) {
        const std::string line =
            fmt::format("{}{} *= {};", LoopsOver(node["left"], after.parent()), target, factor);
        Add(Kind::kRescale, source_.InsertAfter(after, line), cost);
        lines += (lines.empty() ? "" : " ") + line;
      } else if (node["right"]["operator"].Is("+") && node["right"]["left"].text() == target) {
        Add(Kind::kRescale, {node["right"]["left"].span(), target + " * " + factor}, cost);
      }
    }
    if (!lines.empty()) Add(Kind::kRescale, source_.InsertAfter(after, lines), cost + 1);
  }

  // Whether every thread of a block gets there: no loop or branch around it depends on the thread.
  bool IsReachedByAll(Node statement) const {
    for (Node above = statement.parent(); !above.Is("function_definition");
         above = above.parent()) {
      if (DependsOnThread(above["condition"], 0)) return false;
    }
    return true;
  }

  bool DependsOnThread(Node expression, int depth) const {
    const std::vector<Node> inside =
        depth < kLongestChain ? expression.Subtree() : std::vector<Node>();
    return std::any_of(inside.begin(), inside.end(), [&](Node node) {
      return node.Is("identifier") &&
             (node.text() == "threadIdx" || DependsOnThread(source_.InitialValue(node), depth + 1));
    });
  }

  void OnFunction(Node function) {
    const Node body = function["body"];
    const std::vector<Node> parameters = ParametersOf(function);
    if (parameters.size() == 1 && source_.SortOf(DeclaredName(parameters[0])) == Sort::kReal &&
        body.first()) {
      Add(Kind::kActivation,
          {{body.first().span().begin, body.last().span().end},
           "return " + Activation(activation_, DeclaredName(parameters[0]).text()) + ";"});
    }
    std::vector<std::string_view> shared;
    for (const Node node : body.Subtree()) {
      for (const Node declarator : node.Is("declaration") && Contains(node.text(), "__shared__")
                                       ? node.children()
                                       : std::vector<Node>()) {
        if (declarator.field() == "declarator") shared.push_back(DeclaredName(declarator).text());
      }
      // The factor itself may be missing, where the maximum is updated by `m = m_new`.
      if (node.Is("declaration") && Contains(node.text(), "max") &&
          source_.SortOf(DeclaredName(node)) == Sort::kReal) {
        for (const Node old : node.first() ? node["declarator"]["value"]["arguments"].children()
                                           : std::vector<Node>()) {
          Rescale(node, fmt::format("expf({} - {})", old.text(), DeclaredName(node).text()),
                  kUncommon);
        }
      }
    }
    const bool on_gpu = function.Child("__global__") || function.Child("__device__");
    for (const Node node : on_gpu ? body.Subtree() : std::vector<Node>()) {
      if (!IsStatement(node) || node.Is("declaration") || node.text().starts_with("__sync") ||
          !IsReachedByAll(node))
        continue;
      const bool touches = std::any_of(shared.begin(), shared.end(),
                                       [&](std::string_view name) { return Mentions(node, name); });
      Add(Kind::kBarrier, source_.InsertAfter(node, "__syncthreads();"),
          touches ? kUsual : kOccasional);
    }
  }

  const Source& source_;
  UnaryOp activation_;
  std::vector<Mutation>& mutations_;
};

}  // namespace

void MutateStatements(const Source& source, UnaryOp activation, std::vector<Mutation>& mutations) {
  Mutator(source, activation, mutations).Run();
}

}  // namespace heddle::fix
