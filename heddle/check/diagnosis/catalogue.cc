#include "heddle/check/diagnosis/catalogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

using Group = std::vector<int>;
using Names = std::vector<std::string>;
// Changes a tensor of the given role.
using Transform = std::function<Tensor(const ops::Problem&, int role, const Tensor&)>;
// The strides that a kernel assumes for a role.
using Strides = std::function<Shape(const ops::Problem&, int role)>;

// Strides that reach further than this many times a tensor, and a page, cannot be what the kernel
// does, or it would have crashed.
constexpr int64_t kFarthestReach = 64;
constexpr int64_t kPageElements = 4096;
// A sum that is split over threads has a period of up to a block's threads. Of each period a faulty
// one keeps one lane, one warp, or a share that a few missed steps of a tree leave.
constexpr int64_t kLongestSumPeriod = 1024;
constexpr int64_t kWarp = 32;
constexpr int64_t kMostLostByTree = 8;
// The tiles between which a sum may carry over. A tile of 2 is too rare to pay for.
constexpr int64_t kCarryPeriods[] = {1, 4, 8, 16, 32, 64, 128};
// More dims have too many orders to try.
constexpr size_t kMostPermutedDims = 5;
// A tensor of four dims has no stride with more factors.
constexpr size_t kMostStrideFactors = 3;

Shape StridesIn(const std::vector<int>& layout, const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (auto dim = layout.rbegin(); dim != layout.rend(); ++dim)
    strides[*dim] = std::exchange(stride, stride * shape[*dim]);
  return strides;
}

// What is read with one set of strides from memory that was written with another; zeros elsewhere.
Tensor Restride(const Tensor& x, const Shape& written, const Shape& read) {
  int64_t extent = 1;
  for (int dim = 0; dim < x.ndim(); ++dim)
    extent += (x.size(dim) - 1) * std::max(written[dim], read[dim]);
  if (extent > kFarthestReach * x.numel() + kPageElements) return x;
  const Tensor memory = Full(x.gpu(), {extent}, x.dtype(), 0);
  const auto view = [&](const Shape& strides) {
    return Tensor(x.gpu(), {std::shared_ptr<void>(), memory.data()}, x.shape(), strides, x.dtype());
  };
  Copy(x, view(written));
  return Clone(view(read), x.gpu());
}

Tensor RunningSum(const Tensor& x, int dim, int64_t period) {
  Tensor sum = Clone(x, x.gpu());
  for (int64_t start = period; start < x.size(dim); start += period) {
    const int64_t length = std::min(period, x.size(dim) - start);
    MapInto(BinaryOp::kAdd, sum.Slice(dim, start, length), sum.Slice(dim, start - period, length),
            sum.Slice(dim, start, length));
  }
  return sum;
}

class Builder {
 public:
  Builder(const ops::Signature& signature, const ops::Problem& problem)
      : signature_(signature),
        problem_(problem),
        variants_(signature.operation->Variants(problem)) {
    // A slip affects one tensor, those that are indexed alike, or all.
    std::map<Names, Group> alike;
    Group all;
    for (int role = 0; role < std::ssize(problem.roles); ++role) {
      const bool is_output = problem.roles[role].is_output();
      if (is_output ? role != problem.output_index() : problem.roles[role].is_index()) continue;
      groups_.push_back({role});
      alike[problem.roles[role].dims].push_back(role);
      if (signature.operation->spec().LayoutFollowsCall(problem.roles[role])) all.push_back(role);
    }
    for (const auto& [dims, group] : alike) {
      if (group.size() > 1) groups_.push_back(group);
    }
    if (!all.empty()) groups_.push_back(all);
  }

  std::vector<ops::Variant> Build() {
    AddSwaps();
    AddPartialSums();
    for (const Group& group : groups_) AddLayouts(group);
    for (const Group& group : groups_) AddCarries(group);
    for (const Group& group : groups_) AddStrides(group);
    return std::move(variants_);
  }

 private:
  const Names& DimsOf(const Group& group) const { return problem_.roles[group[0]].dims; }

  Names NamesOf(const Group& group) const {
    Names names;
    for (const int role : group) names.push_back(problem_.roles[role].name);
    return names;
  }

  void Add(Cause cause, const std::string& what, const Group& group, const Transform& transform) {
    const int output = problem_.output_index();
    ops::Variant variant{cause, ReplaceAll(what, "$", Join(NamesOf(group), ", ")), nullptr, nullptr,
                         NamesOf(group)};
    variant.before = [=](ops::Problem& problem, ops::Inputs& inputs) {
      for (const int role : group) {
        if (role < output) inputs[role] = transform(problem, role, inputs[role]);
      }
    };
    if (group.back() == output)
      variant.after = [=](const ops::Problem& problem, const Tensor& out) {
        return transform(problem, output, out);
      };
    variants_.push_back(std::move(variant));
  }

  void AddStrided(Cause cause, const std::string& what, const Group& group,
                  const Strides& assumed) {
    Add(cause, what, group,
        [assumed, layouts = signature_.layouts](const ops::Problem& problem, int role,
                                                const Tensor& x) {
          if (x.shape() != problem.roles[role].ShapeAt(problem.sizes)) return x;
          const Shape real = StridesIn(layouts[role], x.shape());
          return role == problem.output_index() ? Restride(x, assumed(problem, role), real)
                                                : Restride(x, real, assumed(problem, role));
        });
  }

  void AddSwaps() {
    for (int a = 0; a < problem_.input_count(); ++a) {
      for (int b = a + 1; b < problem_.input_count(); ++b) {
        if (problem_.roles[a].is_index() || problem_.roles[b].is_index()) continue;
        if (problem_.roles[a].ShapeAt(problem_.sizes) != problem_.roles[b].ShapeAt(problem_.sizes))
          continue;
        const auto when_alike = [=](auto move) {
          return [=](ops::Problem&, ops::Inputs& inputs) {
            if (inputs[a].shape() == inputs[b].shape()) move(inputs[a], inputs[b]);
          };
        };
        const Names names = NamesOf({a, b});
        variants_.push_back({Cause::kWrongArgument, Join(names, " and ") + " are swapped",
                             when_alike([](Tensor& x, Tensor& y) { std::swap(x, y); }), nullptr,
                             names});
        variants_.push_back({Cause::kWrongArgument, Join(names, " is read in place of "),
                             when_alike([](Tensor& x, Tensor& y) { y = x; }), nullptr, names});
        variants_.push_back({Cause::kWrongArgument, names[1] + " is read in place of " + names[0],
                             when_alike([](Tensor& x, Tensor& y) { x = y; }), nullptr, names});
      }
    }
  }

  void AddPartialSums() {
    for (const ops::Reduction& sum : signature_.operation->spec().reductions) {
      const int role = sum.role.empty() ? 0 : problem_.IndexOf(sum.role);
      if (role < 0) continue;
      const auto add = [&](const std::string& terms,
                           const std::function<bool(int64_t, int64_t)>& keeps) {
        const auto before = [=](ops::Problem& problem, ops::Inputs& inputs) {
          const int dim = problem.roles[role].DimOf(sum.size);
          const Tensor kept = ops::AlongDim(inputs[role], dim, [&](int64_t i) {
            return keeps(i, inputs[role].size(dim)) ? 1 : 0;
          });
          if (sum.role.empty()) return inputs.push_back(kept);
          inputs[role] = inputs[role] * kept;
        };
        variants_.push_back({Cause::kPartialReduction,
                             fmt::format("the sum over {} {}", sum.size, terms),
                             before,
                             nullptr,
                             {sum.size}});
      };
      add("lacks its last term", [](int64_t i, int64_t n) { return i + 1 < n; });
      add("lacks its first term", [](int64_t i, int64_t) { return i > 0; });
      add("stops halfway", [](int64_t i, int64_t n) { return i < n / 2; });
      for (int64_t period = 2; period <= kLongestSumPeriod; period *= 2) {
        for (int64_t lanes = 1; lanes < std::min(period, problem_.size(sum.size)); lanes *= 2) {
          if (period > kMostLostByTree * lanes && lanes != 1 && lanes != kWarp) continue;
          add(fmt::format("has only the first {} of every {} terms", lanes, period),
              [=](int64_t i, int64_t) { return i % period < lanes; });
        }
        if (period < problem_.size(sum.size))
          add(fmt::format("stops after {} terms", period),
              [=](int64_t i, int64_t) { return i < period; });
      }
    }
  }

  void AddLayouts(const Group& group) {
    if (DimsOf(group).size() > kMostPermutedDims) return;
    std::vector<int> layout(DimsOf(group).size());
    std::iota(layout.begin(), layout.end(), 0);
    do {
      if (layout == signature_.layouts[group[0]]) continue;
      Names order;
      for (const int dim : layout) order.push_back(Shown(group, dim));
      AddStrided(Cause::kWrongStride, fmt::format("$ is indexed as [{}]", Join(order, ", ")), group,
                 [=](const ops::Problem& problem, int role) {
                   return StridesIn(layout, problem.roles[role].ShapeAt(problem.sizes));
                 });
    } while (std::next_permutation(layout.begin(), layout.end()));
  }

  void AddCarries(const Group& group) {
    for (int dim = 0; dim < std::ssize(DimsOf(group)); ++dim) {
      const std::string size = Shown(group, dim);
      for (const int64_t period : kCarryPeriods) {
        if (period >= problem_.size(size)) break;
        Add(Cause::kAccumulatorNotReset,
            fmt::format("the sum that involves $ carries over from one {} to the next",
                        period == 1 ? "index of " + size
                                    : fmt::format("tile of {} along {}", period, size)),
            group,
            [=](const ops::Problem&, int, const Tensor& x) { return RunningSum(x, dim, period); });
      }
      for (const int step : {1, -1}) {
        Add(Cause::kWrongOffset,
            fmt::format("$ is indexed {} along {}", step == 1 ? "one too far" : "one too early",
                        size),
            group, [=](const ops::Problem&, int, const Tensor& x) {
              Tensor moved = Full(x.gpu(), x.shape(), x.dtype(), 0);
              Copy(x.Slice(dim, step == 1 ? 1 : 0, x.size(dim) - 1),
                   moved.Slice(dim, step == 1 ? 0 : 1, x.size(dim) - 1));
              return moved;
            });
      }
    }
  }

  // One dim's stride is 0, or another product of sizes.
  void AddStrides(const Group& group) {
    Names sizes;
    for (const ops::SizeSpec& size : signature_.operation->spec().sizes) {
      if (!size.axis.empty() && !signature_.Follows(size)) sizes.push_back(size.name);
    }
    for (int dim = 0; dim < std::ssize(DimsOf(group)); ++dim) {
      const std::string size = Shown(group, dim);
      const std::string& axis = signature_.operation->FindSize(size)->axis;
      for (int subset = -1; subset < 1 << sizes.size(); ++subset) {
        Names factors;
        for (size_t i = 0; subset > 0 && i < sizes.size(); ++i) {
          if ((subset >> i & 1) != 0) factors.push_back(sizes[i]);
        }
        if (factors.size() > kMostStrideFactors ||
            (axis != "batch" && std::count(factors.begin(), factors.end(), "batch") > 0))
          continue;
        const std::string what =
            subset < 0
                ? fmt::format("$ is indexed at 0 along {}, whatever the index should be", size)
                : fmt::format("$ has a stride of {} along {}",
                              factors.empty() ? "1" : Join(factors, " * "), size);
        AddStrided(
            subset < 0 || axis == "batch" || axis == "head" ? Cause::kWrongOffset
                                                            : Cause::kWrongStride,
            what, group, [=, layouts = signature_.layouts](const ops::Problem& problem, int role) {
              Shape strides = StridesIn(layouts[role], problem.roles[role].ShapeAt(problem.sizes));
              strides[dim] = subset < 0 ? 0 : 1;
              for (const std::string& factor : factors) strides[dim] *= problem.size(factor);
              return strides;
            });
      }
    }
  }

  // The call's own name for a dim, unless another dim has that, as in a bias of [seq, kv_seq].
  std::string Shown(const Group& group, int dim) const {
    const std::string& size = DimsOf(group)[dim];
    const std::string& leader = signature_.Leader(size);
    return std::ranges::count(DimsOf(group), leader) > 0 ? size : leader;
  }

  const ops::Signature& signature_;
  const ops::Problem& problem_;
  std::vector<ops::Variant> variants_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<ops::Variant> Catalogue(const ops::Signature& signature, const ops::Problem& problem) {
  return Builder(signature, problem).Build();
}

}  // namespace heddle::check
