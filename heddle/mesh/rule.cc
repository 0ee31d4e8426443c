#include "heddle/mesh/rule.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/device/timeline.h"
#include "heddle/mesh/collectives.h"

namespace heddle {
namespace {

// Along one axis: a placement for each operand, and last the result's.
using Way = std::vector<Placement>;

Way Splitting(const Rule& rule, char letter) {
  const auto placement = [&](const std::string& letters, Placement otherwise) {
    const size_t dim = letters.find(letter);
    return dim == std::string::npos ? otherwise : Placement::Shard(static_cast<int>(dim));
  };
  Way way;
  for (const std::string& letters : rule.inputs)
    way.push_back(placement(letters, Placement::Replicate()));
  way.push_back(placement(rule.output, Placement::Partial(rule.reduction)));
  return way;
}

// The ways that leave at least one operand as it is, and last the one that always works.
std::vector<Way> Ways(const Rule& rule, const Way& current) {
  using Linearity = Rule::Linearity;
  const Way replicated(current.size() + 1, Placement::Replicate());
  std::vector<Way> ways;
  for (size_t i = 0; i < current.size(); ++i) {
    const Placement placement = current[i];
    if (placement.is_shard() && rule.inputs[i][placement.dim()] != Rule::kWhole)
      ways.push_back(Splitting(rule, rule.inputs[i][placement.dim()]));
    if (!placement.is_partial() || !Commute(placement.op(), rule.reduction)) continue;
    if (rule.linearity == Linearity::kJointly) {
      ways.emplace_back(replicated.size(), placement);
    } else if (rule.linearity == Linearity::kInEach ||
               (rule.linearity == Linearity::kInFirst && i == 0)) {
      Way& way = ways.emplace_back(replicated);
      way[i] = way.back() = placement;
    }
  }
  ways.push_back(replicated);
  return ways;
}

// Roughly what a rank receives, as a share of the tensor.
double Traffic(Placement from, Placement to, int ranks) {
  if (from == to || from.is_replicate()) return 0;
  if (to.is_partial()) return from.is_partial() && Commute(from.op(), to.op()) ? 0 : 4;
  if (from.is_partial()) return to.is_shard() ? 1 : 2;
  return to.is_shard() ? 1.0 / ranks : 1;
}

}  // namespace

std::string Letters(size_t count) { return std::string("abcdefgh").substr(0, count); }

std::string BroadcastLetters(const Shape& shape, const Shape& whole) {
  const size_t added = whole.size() - shape.size();
  std::string letters = Letters(whole.size()).substr(added);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != whole[added + dim]) letters[dim] = Rule::kWhole;
  }
  return letters;
}

ShardingStrategy ChooseStrategy(const Rule& rule, const std::vector<DTensor>& operands) {
  const DeviceMesh& mesh = operands[0].mesh();
  for (const DTensor& operand : operands) {
    if (operand.mesh() != mesh)
      throw UsageError(fmt::format("{}: the operands lie on different meshes", rule.name));
  }
  ShardingStrategy strategy{std::vector<Placements>(operands.size())};
  for (int axis = 0; axis < mesh.shape().ndim(); ++axis) {
    Way current;
    for (const DTensor& operand : operands) current.push_back(operand.placements()[axis]);
    const auto cost = [&](const Way& way) {
      double bytes = 0;
      for (size_t i = 0; i < operands.size(); ++i) {
        bytes +=
            Traffic(current[i], way[i], mesh.shape().size(MeshAxis(axis))) *
            static_cast<double>(NumElements(operands[i].shape()) * SizeOf(operands[i].dtype()));
      }
      return bytes;
    };
    const std::vector<Way> ways = Ways(rule, current);
    const Way& best = *std::min_element(
        ways.begin(), ways.end(), [&](const Way& a, const Way& b) { return cost(a) < cost(b); });
    for (size_t i = 0; i < operands.size(); ++i) strategy.inputs[i].push_back(best[i]);
    strategy.output.push_back(best.back());
  }
  return strategy;
}

DTensor RunSharded(const Rule& rule, std::vector<DTensor> operands, const Shape& shape,
                   CallSite site, const LocalOperation& local,
                   std::optional<ShardingStrategy> strategy) {
  if (!strategy) strategy = ChooseStrategy(rule, operands);
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i] = Redistribute(operands[i], strategy->inputs[i], site);
  const DeviceMesh& mesh = operands[0].mesh();
  std::vector<Tensor> results;
  std::vector<Tensor> pieces(operands.size());
  results.reserve(mesh.ranks());
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const timeline::Interval interval({&mesh.gpu(rank), 1}, "operation", rule.name);
    for (size_t i = 0; i < operands.size(); ++i) pieces[i] = operands[i].local(rank);
    results.push_back(local(rank, pieces));
  }
  return DTensor::FromAll(results, mesh, strategy->output, shape);
}

DTensor Resolved(const DTensor& x, CallSite site) {
  Placements placements = x.placements();
  std::replace_if(
      placements.begin(), placements.end(), [](Placement one) { return one.is_partial(); },
      Placement::Replicate());
  return Redistribute(x, placements, site);
}

}  // namespace heddle
