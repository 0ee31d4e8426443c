// Finds conditions that are missing, and adds them to those that are there.

#include "heddle/fix/templates/conditions.h"

#include <algorithm>
#include <bit>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

// An address is followed through this many definitions.
constexpr int kDeepestIndex = 3;
constexpr size_t kMostConditions = 40;

// `rows` for `rows[:, None]`.
Node Unbroadcast(Node node) {
  node = Bare(node);
  return node.Is("subscript") && Contains(node.text(), "None") ? Bare(node.first()) : node;
}

class Finder {
 public:
  Finder(Node guarded, Node place, Node present, const Source& source)
      : place_(place), source_(source) {
    NoteIndices(guarded, 0);
    // A position in a tile is bounded together with the tile's start, as the function has it
    // elsewhere.
    for (const Node node : FunctionOf(place).Subtree()) {
      const Binary sum(node);
      if (sum.Is("+") && sum.left.Is("identifier") &&
          indices_.contains(std::string(sum.right.text())) && source.flow().IsVarying(sum.left) &&
          source.IsInteger(node) && source.IsVisible(node, place))
        indices_.try_emplace(Squeezed(node.text()), node, 0);
    }
    NotePresent(present, 0);
    for (Node above = place.parent(); above; above = above.parent()) {
      if (!above["alternative"].Covers(place)) NotePresent(above["condition"], 0);
    }
    std::optional<Shape> shape = source.sorts().ShapeOf(guarded, place);
    // A mask that has a name guards no one expression.
    if (present && !syntax::IsExpression(guarded)) shape = source.sorts().ShapeOf(present, place);
    if (shape) rank_ = shape->size();
  }

  std::vector<Condition> Run() {
    for (const Node mask : source_.ValuesAt(place_, Sort::kMask)) {
      if (present_.contains(Squeezed(mask.text()))) continue;
      const bool is_parameter = !source_.ValueBefore(BaseOf(mask), place_);
      for (const auto& [form, cost] : Forms(mask))
        Add({form, source_.is_python() ? Code("") : Code("!" + form.text, Code::kUnary),
             cost + (is_parameter ? 3 : 0)});
    }
    std::set<std::string> limits;
    for (const Node node : FunctionOf(place_).Subtree()) {
      const Binary test(node);
      if (!test.IsOrdering() || !source_.IsInteger(test.left)) continue;
      limits.insert(Squeezed(test.right.text()));
      if (!source_.IsVisible(node, place_) ||
          (IsLoop(node.parent()) && node.parent().Covers(place_)))
        continue;
      const Node index = Unbroadcast(test.left);
      const auto used = indices_.find(Squeezed(index.text()));
      const double cost = used == indices_.end() ? 3 : -2;
      if (test.Is("<", ">=")) Compare(index, test.right, cost);
      if (!test.Is("<") && !present_.contains(Squeezed(index.text()))) Add({node, "", cost + 1});
    }
    for (const auto& [_, entry] : indices_) {
      for (const Node size : source_.SizesAt(place_)) {
        if (Mentions(entry.first, size.text())) continue;
        const Trace::Value* value = source_.sorts().ValueOf(size, place_);
        const bool is_limit = limits.contains(Squeezed(size.text())) || source_.IsUnused(size) ||
                              (value != nullptr && !value->stands_for.empty());
        const double cost = 1 + entry.second + (is_limit ? 0 : 1) +
                            (source_.IsStride(size) ? 2 : 0) +
                            (source_.IsConstant(size) || IsMember(size) ? 2 : 0);
        Compare(entry.first, size, cost);
        AddTileStarts(entry.first, size, cost - entry.second + 1);
      }
    }
    AddCounts();
    if (!source_.is_python()) AddOptions();
    std::ranges::stable_sort(found_, {}, &Condition::cost);
    std::set<std::string> seen;
    std::erase_if(found_, [&](const Condition& one) {
      return seen.size() == kMostConditions || !seen.insert(Squeezed(one.code.text)).second;
    });
    return std::move(found_);
  }

 private:
  void NoteIndices(Node expression, int depth) {
    for (const Node node : expression.Subtree()) {
      const bool is_sum = Binary(node).Is("+") && !Binary(node.parent()).Is("+");
      // A counter that its own loop bounds needs no second bound.
      const bool is_bounded = node.Is("identifier") && source_.names().Of(node) != nullptr &&
                              IsLoop(source_.names().Of(node)->scope);
      if (!node.Is("identifier", "field_expression") && !is_sum) continue;
      if (source_.IsInteger(node) && source_.flow().IsVarying(node) &&
          source_.IsVisible(node, place_) && !IsMember(node.parent())) {
        const bool is_offset = is_sum && Contains(node.text(), "*");
        indices_.try_emplace(Squeezed(node.text()), node,
                             depth + (is_offset ? 3 : 0) + (is_bounded ? 2 : 0));
      }
      if (depth < kDeepestIndex && node.Is("identifier"))
        NoteIndices(source_.ValueBefore(node, node), depth + 1);
    }
  }

  void NotePresent(Node expression, int depth) {
    for (const Node node : expression.Subtree()) {
      if (Binary(node).IsOrdering()) {
        const Binary test(node);
        present_.insert(Squeezed(Unbroadcast(test.left).text()) + "," +
                        Squeezed(test.right.text()));
      }
      if (!node.Is("identifier") || source_.SortOf(node) != Sort::kMask) continue;
      present_.insert(Squeezed(node.text()));
      if (depth < kDeepestIndex) NotePresent(source_.ValueBefore(node, node), depth + 1);
    }
  }

  // A row of indices lines up with any axis of a tile.
  std::vector<std::pair<Code, double>> Forms(Node value) const {
    const std::optional<Shape> shape = source_.sorts().ShapeOf(value, place_);
    if (!shape || !rank_) return {{value, 0}};
    if (shape->size() > *rank_) return {};
    if (shape->size() != 1 || *rank_ == 1) return {{value, shape->size() == *rank_ ? 0 : 1}};
    std::vector<std::pair<Code, double>> forms;
    for (size_t axis = 0; axis < *rank_; ++axis) {
      std::vector<std::string> axes(*rank_, "None");
      axes[axis] = ":";
      const std::string form = Code(value).At(Code::kAtom) + "[" + Join(axes, ", ") + "]";
      forms.emplace_back(form,
                         Contains(Squeezed(FunctionOf(place_).text()), Squeezed(form)) ? 0 : 1);
    }
    return forms;
  }

  void Compare(Node index, const Code& limit, double cost) {
    if (present_.contains(Squeezed(index.text()) + "," + Squeezed(limit.text))) return;
    for (const auto& [form, extra] : Forms(index))
      Add({source_.Combine(form, "<", limit), source_.Combine(form, ">=", limit), cost + extra});
  }

  // The position in a tile may be added to the tile's start nowhere, as when pointers advance.
  void AddTileStarts(Node position, Node size, double cost) {
    if (!position.Is("identifier") || source_.IsConstant(size)) return;
    for (Node loop = LoopOf(place_); loop; loop = LoopOf(loop)) {
      const Node counter = source_.is_python() ? loop["left"] : CounterOf(loop);
      if (!counter || counter.text() == position.text() ||
          Mentions(source_.ValueBefore(position, place_), counter.text()))
        continue;
      std::vector<Code> starts{counter};
      for (const Node tile : source_.SizesAt(place_)) {
        if (source_.IsConstant(tile) && Mentions(loop, tile.text()))
          starts.push_back(source_.Combine(counter, "*", tile));
      }
      for (const Code& start : starts) {
        for (const auto& [form, extra] : Forms(position)) {
          const Code index = source_.Combine(start, "+", form);
          Add({source_.Combine(index, "<", size), source_.Combine(index, ">=", size),
               cost + extra});
        }
      }
    }
  }

  // An index that is taken apart by division runs over the product of several sizes.
  void AddCounts() {
    constexpr size_t kMostSizes = 5;
    std::vector<Node> sizes = source_.SizesAt(place_);
    std::erase_if(sizes, [&](Node size) {
      return source_.IsConstant(size) || !size.Enclosing("parameter_list", "parameters");
    });
    std::ranges::sort(sizes, {}, &Node::id);
    for (const auto& [_, entry] : indices_) {
      const Variable index = source_.names().Of(entry.first);
      if (index == nullptr || sizes.size() > kMostSizes) continue;
      const auto is_divided = [](Node use) {
        return Binary(use.parent()).Is("/", "//", "%") && Binary(use.parent()).left == use;
      };
      if (std::ranges::none_of(index->uses, is_divided)) continue;
      for (unsigned chosen = 3; chosen < 1U << sizes.size(); ++chosen) {
        std::optional<Code> count;
        for (size_t i = 0; i < sizes.size(); ++i) {
          if ((chosen >> i & 1) != 0)
            count = count ? source_.Combine(*count, "*", sizes[i]) : sizes[i];
        }
        if (!std::has_single_bit(chosen)) Compare(entry.first, *count, 2.0 + entry.second);
      }
    }
  }

  // An option that nothing reads, such as `causal`, may have been meant to order two indices.
  void AddOptions() {
    for (const Node parameter : syntax::ParametersOf(FunctionOf(place_))) {
      const Node option = syntax::DeclaredName(parameter);
      if (!source_.IsUnused(option) ||
          !(source_.IsInteger(option) || source_.SortOf(option) == Sort::kMask))
        continue;
      for (const auto& [_, entry] : indices_) {
        for (const Node other : source_.IndicesAt(place_)) {
          if (entry.second > 0 || Mentions(entry.first, other.text())) continue;
          const Code is_off("!" + std::string(option.text()), Code::kUnary);
          Add({source_.Combine(is_off, "||", source_.Combine(entry.first, "<=", other)),
               source_.Combine(option, "&&", source_.Combine(entry.first, ">", other)), 2});
        }
      }
    }
  }

  void Add(Condition condition) { found_.push_back(std::move(condition)); }

  Node place_;
  const Source& source_;
  std::optional<size_t> rank_;
  std::map<std::string, std::pair<Node, int>> indices_;  // With how far each lies from the access.
  std::set<std::string> present_;
  std::vector<Condition> found_;
};

bool LeavesEarly(Node branch) {
  if (branch.Is("compound_statement", "block")) branch = branch.last();
  return branch.Is("return_statement", "continue_statement", "break_statement");
}

// The code that a condition decides about, or null if the node is no whole condition.
Node GuardedBy(Node node, const Source& source) {
  const Node whole = Parenthesised(node);
  const Node above =
      whole.parent().Is("condition_clause") ? whole.parent().parent() : whole.parent();
  if (above.Is("if_statement", "for_statement", "while_statement") && !syntax::IsStatement(whole) &&
      (whole.field() == "condition" || whole.parent().Is("condition_clause")))
    return LeavesEarly(above["consequence"]) ? above.parent()
           : above["consequence"]            ? above["consequence"]
                                             : above["body"];
  if (IsConditional(above) && whole.field() == "condition") return above;
  if (source.SortOf(node) != Sort::kMask) return {};
  if (Assignment(above).value == whole) return syntax::StatementOf(node).parent();
  // A mask of a load or a store guards the address, and that of `where` the value.
  const Node call = node.Enclosing("call");
  if (!above.Is("argument_list", "keyword_argument") || call["function"].Is("subscript")) return {};
  return ArgumentOf(call, "", CalleeOf(call).text() == "where" ? 1 : 0);
}

}  // namespace

std::vector<Condition> ConditionsFor(Node guarded, Node place, Node present, const Source& source) {
  return Finder(guarded, place, present, source).Run();
}

void ProposeConditions(Node node, Proposals& out) {
  const Source& source = out.source;
  const Node guarded =
      syntax::IsExpression(node) && node == Bare(node) ? GuardedBy(node, source) : Node();
  if (!guarded) return;
  const Node branch = node.Enclosing("if_statement");
  const bool leaves = branch["condition"].Covers(node) && LeavesEarly(branch["consequence"]);
  const bool is_loop = IsLoop(node.parent());
  for (const Condition& condition : ConditionsFor(guarded, node, node, source)) {
    const double cost = kOccasional + condition.cost + (is_loop ? 2 : 0);
    if (!leaves) {
      out.Replace(Kind::kGuard, node, source.Combine(node, out.idiom.And(node), condition.code),
                  cost);
    } else if (!condition.opposite.text.empty()) {
      out.Replace(Kind::kGuard, node,
                  source.Combine(node, source.is_python() ? "or" : "||", condition.opposite), cost);
    }
  }
  if (branch["condition"].Covers(node) && !Binary(node) &&
      !node.Is("unary_expression", "not_operator")) {
    out.Replace(Kind::kOperator, node,
                source.is_python() ? Code("not " + Code(node).text, 3)
                                   : Code("!" + Code(node).text, Code::kUnary),
                kOccasional);
  }
}

}  // namespace heddle::fix
