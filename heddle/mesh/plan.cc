#include "heddle/mesh/plan.h"

#include <algorithm>

namespace heddle {
namespace {

using Axes = std::vector<MeshAxis>;
// For each dim the axes that split it, outermost first. Unlike a Layout's, they may be in any
// order.
using Chains = std::vector<Axes>;
using Steps = std::vector<Step>;

bool Has(const Axes& axes, MeshAxis axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

bool Has(const Chains& chains, MeshAxis axis) {
  return std::any_of(chains.begin(), chains.end(),
                     [&](const Axes& chain) { return Has(chain, axis); });
}

bool HasAll(const Chains& chains, const Axes& axes) {
  return std::all_of(axes.begin(), axes.end(), [&](MeshAxis axis) { return Has(chains, axis); });
}

Chains ChainsOf(const Layout& layout) {
  Chains chains;
  for (int dim = 0; dim < std::ssize(layout.shape()); ++dim) {
    chains.push_back(layout.AxesOf(Placement::Shard(dim)));
    std::erase_if(chains.back(), [&](MeshAxis axis) { return layout.mesh().size(axis) == 1; });
  }
  return chains;
}

// The axes of `from` after the start that it has in common with `to`, ascending.
Axes Undone(const Chains& from, const Chains& to) {
  Axes axes;
  for (size_t dim = 0; dim < from.size(); ++dim) {
    const auto first =
        std::mismatch(from[dim].begin(), from[dim].end(), to[dim].begin(), to[dim].end()).first;
    axes.insert(axes.end(), first, from[dim].end());
  }
  std::sort(axes.begin(), axes.end(), [](MeshAxis a, MeshAxis b) { return a.index < b.index; });
  return axes;
}

// The smallest box around those of a group.
Box Hull(const std::vector<Box>& boxes, const std::vector<int>& group) {
  Box hull = boxes[group[0]];
  for (const int rank : group) {
    const Box& box = boxes[rank];
    if (NumElements(box.shape) == 0) continue;
    if (NumElements(hull.shape) == 0) hull = box;
    for (size_t dim = 0; dim < box.shape.size(); ++dim) {
      const int64_t end =
          std::max(hull.offset[dim] + hull.shape[dim], box.offset[dim] + box.shape[dim]);
      hull.offset[dim] = std::min(hull.offset[dim], box.offset[dim]);
      hull.shape[dim] = end - hull.offset[dim];
    }
  }
  return hull;
}

std::pair<size_t, int64_t> Cost(const Steps& steps) {
  int64_t received = 0;
  for (const Step& step : steps) received += step.received;
  return {steps.size(), received};
}

class Planner {
 public:
  Planner(const Layout& from, const Layout& to)
      : mesh_(from.mesh()), shape_(from.shape()), from_(ChainsOf(from)), to_(ChainsOf(to)) {
    int64_t averaged = 1;
    for (int index = 0; index < mesh_.ndim(); ++index) {
      const MeshAxis axis(index);
      const Placement before = from.placement(axis);
      const Placement after = to.placement(axis);
      const int size = mesh_.size(axis);
      if (size == 1 || before == after) continue;
      if (before.is_partial() && after.is_partial() && Commute(before.op(), after.op())) {
        (after.op() == ReduceOp::kAvg ? plan_.multiplier : plan_.divisor) *= size;
        continue;
      }
      if (before.is_partial()) {
        if (reduced_.empty() || before.op() == ReduceOp::kSum) plan_.reduction = before.op();
        if (before.op() == ReduceOp::kAvg) averaged *= size;
        reduced_.push_back(axis);
      }
      if (after.is_partial() && before.is_shard()) {
        padded_.push_back(axis);
        plan_.padding = after.op();
        if (after.op() == ReduceOp::kAvg) plan_.multiplier *= size;
      } else if (after == Placement::Partial(ReduceOp::kSum)) {
        plan_.zeroed.push_back(axis);
      }
    }
    if (plan_.reduction == ReduceOp::kSum) plan_.divisor *= averaged;
  }

  Plan Choose() && {
    if (NumElements(shape_) == 0) return {};
    if (reduced_.empty()) {
      plan_.steps = Move({}, from_, to_);
    } else if (Undone(from_, to_).empty()) {
      plan_.steps = Reduce({}, from_, to_);
    } else {
      std::vector<Steps> candidates;
      for (const Chains& between : LayoutsAfterReducing())
        candidates.push_back(Move(Reduce({}, from_, between), between, to_));
      if (padded_.empty()) {
        const Chains between = Prefixes([&](MeshAxis axis) { return !Has(reduced_, axis); });
        candidates.push_back(Reduce(Move({}, from_, between), between, to_));
      }
      plan_.steps = std::move(
          *std::min_element(candidates.begin(), candidates.end(),
                            [](const Steps& a, const Steps& b) { return Cost(a) < Cost(b); }));
    }
    return std::move(plan_);
  }

 private:
  // The target's chains, each as far as its axes are `allowed`.
  template <typename Predicate>
  Chains Prefixes(const Predicate& allowed) const {
    Chains chains = to_;
    for (Axes& chain : chains)
      chain.erase(std::find_if_not(chain.begin(), chain.end(), allowed), chain.end());
    return chains;
  }

  // As near to the target as slicing gets; and the same with the other Partial axes scattered along
  // each dim in turn.
  std::vector<Chains> LayoutsAfterReducing() const {
    Chains near = from_;
    for (size_t dim = 0; dim < near.size(); ++dim) {
      if (!Undone({from_[dim]}, {to_[dim]}).empty()) continue;
      for (size_t i = near[dim].size(); i < to_[dim].size() && !Has(from_, to_[dim][i]); ++i)
        near[dim].push_back(to_[dim][i]);
    }
    std::vector<Chains> layouts{near};
    for (size_t dim = 0; dim < near.size() && !HasAll(near, reduced_); ++dim) {
      Axes& chain = layouts.emplace_back(near)[dim];
      for (const MeshAxis axis : reduced_) {
        if (!Has(near, axis)) chain.push_back(axis);
      }
    }
    return layouts;
  }

  std::vector<Box> Boxes(const Chains& chains) const {
    std::vector<Box> boxes(mesh_.ranks(), {Shape(shape_.size()), shape_});
    for (int rank = 0; rank < mesh_.ranks(); ++rank) {
      const Shape coordinates = mesh_.Coordinates(rank);
      for (size_t dim = 0; dim < chains.size(); ++dim) {
        for (const MeshAxis axis : chains[dim])
          boxes[rank].Narrow(dim, coordinates[axis.index], mesh_.size(axis));
      }
    }
    return boxes;
  }

  Steps Move(Steps steps, const Chains& from, const Chains& to) const {
    Axes axes = Undone(from, to);
    std::erase_if(axes, [&](MeshAxis axis) { return Has(padded_, axis); });
    if (axes.empty()) return steps;
    Step step{HasAll(to, axes) ? Step::Op::kAllToAll : Step::Op::kAllGather, axes, Boxes(from),
              Boxes(to)};
    bool needed = false;
    for (const std::vector<int>& group : mesh_.Groups(axes)) {
      const Box offered = Hull(step.inputs, group);
      const Box wanted = Hull(step.outputs, group);
      for (const int rank : group) {
        const auto lacking = [&] {
          return NumElements(Overlap(step.outputs[rank], offered).shape) -
                 NumElements(Overlap(step.outputs[rank], step.inputs[rank]).shape);
        };
        if (lacking() > 0) needed = true;
        if (step.op == Step::Op::kAllGather) step.outputs[rank] = wanted;
        step.received = std::max(step.received, lacking());
      }
    }
    if (needed) steps.push_back(std::move(step));
    return steps;
  }

  Steps Reduce(Steps steps, const Chains& from, const Chains& to) const {
    Step step{HasAll(to, reduced_) ? Step::Op::kReduceScatter : Step::Op::kAllReduce, reduced_,
              Boxes(from), Boxes(to)};
    for (const std::vector<int>& group : mesh_.Groups(reduced_)) {
      const Box wanted = Hull(step.outputs, group);
      const int64_t others = std::ssize(group) - 1;
      for (const int rank : group) {
        if (step.op == Step::Op::kAllReduce) step.outputs[rank] = wanted;
        const int64_t count = NumElements(step.outputs[rank].shape);
        step.received = std::max(step.received, step.op == Step::Op::kAllReduce
                                                    ? 2 * (count - count / (others + 1))
                                                    : count * others);
      }
    }
    steps.push_back(std::move(step));
    return steps;
  }

  const MeshShape& mesh_;
  const Shape& shape_;
  Chains from_;
  Chains to_;
  Axes reduced_;
  Axes padded_;
  Plan plan_;
};

}  // namespace

std::string_view Name(Step::Op op) {
  constexpr std::string_view kNames[] = {"all_gather", "all_to_all", "all_reduce",
                                         "reduce_scatter"};
  return kNames[static_cast<int>(op)];
}

Plan PlanRedistribution(const Layout& from, const Layout& to) { return Planner(from, to).Choose(); }

Box Overlap(const Box& a, const Box& b) {
  Box both = a;
  for (size_t dim = 0; dim < a.shape.size(); ++dim) {
    both.offset[dim] = std::max(a.offset[dim], b.offset[dim]);
    both.shape[dim] =
        std::min(a.offset[dim] + a.shape[dim], b.offset[dim] + b.shape[dim]) - both.offset[dim];
    if (both.shape[dim] <= 0) return {a.offset, Shape(a.shape.size())};
  }
  return both;
}

}  // namespace heddle
