#include "heddle/diff/recordings/comparer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/core/error.h"

namespace heddle::diff {
namespace {

using Kind = Moment::Kind;

constexpr const char* kMomentNames[] = {"into", "out of", "", "gradient at", "parameters of"};

bool HasNoNumber(const Tensor& tensor) {
  const auto all = [&](const auto* values) {
    return std::all_of(values, values + tensor.numel(), [](double x) { return !std::isfinite(x); });
  };
  return tensor.numel() > 0 &&
         (tensor.dtype() == DType::kF32 ? all(tensor.data<float>()) : all(tensor.data<double>()));
}

}  // namespace

MomentComparer::MomentComparer(const Request& request, DiffReport& report, Progress& progress)
    : report_(report),
      progress_(progress),
      actual_(request.actual),
      expected_(request.expected),
      blamer_(actual_, expected_, joiner_, request.axes),
      budget_(request.rtol) {
  if (request.atol) throw UsageError("recordings are compared by relative errors; use --rtol");
  if (request.precision) budget_.AllowFor(*request.precision);
  if (actual_.used_tf32() || expected_.used_tf32()) budget_.AllowFor({DType::kF32, true});
}

MomentResult MomentComparer::Compare(const Moment& moment, compare::Distance limit,
                                     Joiner::Aim aim) {
  MomentResult result;
  for (const auto& [name, pieces] : moment.tensors) {
    const Pieces* wanted = Named(expected_.Find(moment.key)->tensors, name);
    if (wanted == nullptr) continue;
    const DType actual_type = pieces[0].dtype;
    const DType expected_type = (*wanted)[0].dtype;
    const bool is_rounded = IsFloat(actual_type) || IsFloat(expected_type);
    limit = budget_.Widen(limit, actual_type, expected_type);
    aim.limit = is_rounded ? limit : compare::Distance();
    aim.is_thorough = report_.passed();
    Joined joined = joiner_.Join(pieces, *wanted, aim);
    // Pieces that fit no known way of cutting are not a fault by themselves.
    if (joined.parts.empty() && joined.expected.numel() > 0 && pieces.size() > 1) {
      coverage_.unjoined.insert(moment.module);
      if (moment.kind == Kind::kExit && moment.caller < 0 && name == moment.tensors[0].first)
        coverage_.unjoined_output = moment.module;
      continue;
    }
    NoteCoverage(moment, name, joined.expected);
    ++report_.trials;
    progress_.Detail(fmt::format(
        "{} {}, tensor {}: {:.3g} of {:.3g}, worst row {:.3g} of {:.3g} {}",
        kMomentNames[static_cast<int>(moment.kind)], moment.module, name, joined.distance.typical,
        limit.typical, joined.distance.worst, limit.worst, joined.description));
    const double absolute = result.distance.absolute + joined.distance.absolute;
    result.distance = compare::Larger(result.distance, joined.distance);
    result.distance.absolute = absolute;
    if (joined.is_unreduced && joined.expected.numel() > 1) result.is_unreduced = true;
    if (!IsWithin(joined.distance, aim.limit) || joined.belies_placements) {
      result.bad = {&moment, name, std::move(joined), aim.limit, budget_.accepted().typical};
      break;
    }
    if (report_.passed() && is_rounded) {
      report_.closest_call =
          std::max({report_.closest_call, joined.distance.typical / limit.typical,
                    joined.distance.worst / limit.worst});
    }
  }
  result.limit = limit;
  return result;
}

void MomentComparer::NoteCoverage(const Moment& moment, const std::string& name,
                                  const Tensor& expected) {
  if (moment.kind == Kind::kParameterGradients)
    (HasNoNumber(expected) ? coverage_.overflowed : coverage_.gradients)
        .emplace(moment.module, name);
  if (moment.kind != Kind::kExit) return;
  coverage_.exits.insert(&moment);
  if (coverage_.all_nan.empty() && HasNoNumber(expected)) coverage_.all_nan = moment.module;
}

compare::Distance MomentComparer::DriftOfWeights(const Moment& entry) {
  compare::Distance drift;
  for (const auto& [name, pieces] : entry.weights) {
    const Pieces* wanted = Named(expected_.Find(entry.key)->weights, name);
    if (wanted == nullptr) continue;
    const compare::Distance distance =
        joiner_
            .Join(pieces, *wanted,
                  {.limit = compare::ErrorBudget::kMostDrift, .is_thorough = false})
            .distance;
    if (budget_.ExplainsDrift(distance)) drift = compare::Larger(drift, distance);
  }
  return drift;
}

Disagreement MomentComparer::WithTerms(Disagreement found, double factor) {
  const Pieces& pieces = *Named(found.moment->tensors, found.tensor);
  const Pieces& wanted = *Named(expected_.Find(found.moment->key)->tensors, found.tensor);
  found.joined = joiner_.Join(pieces, wanted, {.limit = {INFINITY, INFINITY}, .factor = factor});
  return found;
}

}  // namespace heddle::diff
