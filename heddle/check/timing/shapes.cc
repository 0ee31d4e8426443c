#include "heddle/check/timing/shapes.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "heddle/check/mesh_split.h"
#include "heddle/check/sweep.h"

namespace heddle::check {
namespace {

// Of the largest tensor, and in units of Operation::Work. That is far beyond any cache, and leaves
// the reference a second or two.
struct Ceiling {
  double elements;
  double work;
};
constexpr Ceiling kOnGpu{0x1p25, 2e12};
constexpr Ceiling kOnCpu{0x1p22, 4e9};
// The ladder starts at this share of that.
constexpr double kLowestLoad = 1.0 / 256;
constexpr double kGrowthOfRung = 4;
constexpr int kMostDoublings = 25;

bool HasAxis(const ops::OperationSpec& spec, std::string_view axis) {
  return std::ranges::count(spec.sizes, axis, &ops::SizeSpec::axis) > 0;
}

// Those of a transformer with 7 billion weights, or of one of its attention layers' halves.
int64_t UsualValue(const ops::OperationSpec& spec, const ops::SizeSpec& size) {
  if (size.in_use > 0) return size.in_use;
  const bool has_heads = HasAxis(spec, "head");
  // The axes of a user's reference are known only by their order, and heads may come first.
  const bool are_heads_first = has_heads && std::ranges::any_of(spec.sizes, [](const auto& one) {
                                 return one.axis == "token" && one.name.starts_with('h');
                               });
  if (size.axis == "batch") return 2;
  if (size.axis == (are_heads_first ? "token" : "head")) return 16;
  if (size.axis == "token" || size.axis == "head") return HasAxis(spec, "batch") ? 4096 : 8192;
  if (size.axis.empty()) return 1024;
  if (has_heads) return 128;
  return std::ranges::count(spec.vocabularies, size.name) > 0 ? 16384 : 4096;
}

}  // namespace

double Growth(const ops::Signature& signature, const ops::Sizes& smaller,
              const ops::Sizes& larger) {
  const std::vector<ops::Role>& roles = signature.base.roles;
  return std::max(signature.operation->Work(larger) / signature.operation->Work(smaller),
                  ops::CountElements(roles, larger) / ops::CountElements(roles, smaller));
}

TimedShapes::TimedShapes(const ops::Signature& signature, const Request& request,
                         const Device& device)
    : signature_(signature),
      spec_(signature.operation->spec()),
      request_(request),
      device_(device) {}

bool TimedShapes::IsFree(const ops::SizeSpec& size) const {
  return signature_.rule(size.name).is_free() && !signature_.Follows(size) && !signature_.given;
}

std::optional<ops::Sizes> TimedShapes::LocalSizes(const ops::Sizes& wanted) const {
  const MeshShape mesh = request_.MeshOrOneRank();
  const std::optional<ops::Problem> whole =
      NearestProblem(signature_, wanted, request_, mesh, device_);
  if (!whole) return std::nullopt;
  return signature_.At(MeshSplit(*signature_.operation, *whole, mesh).LocalProblem(0)->sizes).sizes;
}

double TimedShapes::LargestTensor(const ops::Sizes& sizes) const {
  double largest = 0;
  for (const ops::Role& role : signature_.base.roles)
    largest = std::max(largest, ops::CountElements({role}, sizes));
  return largest;
}

double TimedShapes::LoadOf(const ops::Sizes& sizes) const {
  if (!CanLeadSweep(0, ops::CountElements(signature_.base.roles, sizes), request_, device_))
    return HUGE_VAL;
  // A problem's own sizes are what its answer is written for.
  if (request_.has_problem() && (request_.thorough || device_.kind() == DeviceKind::kCuda))
    return LargestTensor(sizes) / (kOnGpu.elements * (request_.thorough ? 1024 : 4));
  const Ceiling& most = device_.kind() == DeviceKind::kCuda ? kOnGpu : kOnCpu;
  return std::max(LargestTensor(sizes) / most.elements,
                  signature_.operation->Work(sizes) / most.work);
}

// Where the other sizes are few or small, the first free one makes up for them.
ops::Sizes TimedShapes::Realistic() const {
  constexpr double kLeastLoad = 0.25;
  ops::Sizes wanted;
  for (const ops::SizeSpec& size : spec_.sizes)
    wanted[size.name] = std::min(UsualValue(spec_, size), signature_.rule(size.name).cap);
  const auto grown = std::ranges::find_if(spec_.sizes, [&](const ops::SizeSpec& size) {
    return IsFree(size) && !size.is_flag && size.in_use == 0;
  });
  for (int i = 0; i < kMostDoublings && grown != spec_.sizes.end() && !request_.mesh; ++i) {
    const std::optional<ops::Sizes> local = LocalSizes(wanted);
    if (!local || LoadOf(*local) >= kLeastLoad || local->at(grown->name) < wanted[grown->name])
      break;
    wanted[grown->name] *= 2;
  }
  return wanted;
}

std::vector<ops::Sizes> TimedShapes::Ladder() const {
  std::vector<ops::Sizes> rungs;
  std::optional<ops::Sizes> smallest;
  for (ops::Sizes wanted = Realistic();;) {
    const std::optional<ops::Sizes> local = LocalSizes(wanted);
    if (local) smallest = local;
    if (local && LoadOf(*local) <= 1 &&
        (rungs.empty() || Growth(signature_, *local, rungs.back()) >= kGrowthOfRung)) {
      rungs.push_back(*local);
      if (LoadOf(*local) <= kLowestLoad) break;
    }
    int64_t* largest = nullptr;
    for (const ops::SizeSpec& size : spec_.sizes) {
      int64_t& value = wanted[size.name];
      if (IsFree(size) && !size.is_flag && value > (largest != nullptr ? *largest : 1))
        largest = &value;
    }
    if (largest == nullptr) break;
    *largest /= 2;
  }
  // The user's own sizes are timed however large they are.
  if (rungs.empty() && smallest) rungs.push_back(*smallest);
  std::ranges::reverse(rungs);
  return rungs;
}

std::vector<ops::Sizes> TimedShapes::Modes(const ops::Sizes& main) const {
  std::vector<ops::Sizes> modes;
  for (const ops::SizeSpec& size : spec_.sizes) {
    if (size.is_flag && IsFree(size)) modes.emplace_back(main)[size.name] = 1;
  }
  return modes;
}

std::vector<ops::Sizes> TimedShapes::Series(const ops::Sizes& main,
                                            const ops::SizeSpec& size) const {
  if (!IsFree(size) || size.is_flag) return {};
  const ops::SizeRule& rule = signature_.rule(size.name);
  const int64_t own = main.at(size.name);
  std::vector<int64_t> round{own};
  if (size.axis == "token" || size.axis == "dim") round.insert(round.end(), {own / 2, own / 4});
  if (request_.thorough) round.insert(round.end(), {own / 8, own / 16, own / 4 * 3, own / 8 * 3});
  const int64_t step = std::max(rule.multiple, size.multiple);
  std::set<int64_t> values{own};
  for (const int64_t wanted : round) {
    const int64_t value = rule.Nearest(std::max<int64_t>(wanted, 1));
    const bool has_next = value <= rule.cap - step;
    values.insert({value, has_next ? value + step : value});
    if ((request_.thorough || !has_next) && value > step) values.insert(value - step);
  }
  std::vector<ops::Sizes> series;
  for (const int64_t value : values) {
    ops::Sizes sizes = main;
    sizes[size.name] = value;
    sizes = signature_.At(sizes).sizes;
    if (signature_.operation->WhyInvalid(sizes).empty()) series.push_back(sizes);
  }
  return series;
}

}  // namespace heddle::check
