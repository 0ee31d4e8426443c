#include "heddle/job/fault.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "heddle/core/error.h"

namespace heddle::job {
namespace {

constexpr std::pair<FaultKind, std::string_view> kNames[] = {
    {FaultKind::kMismatch, "mismatch"},
    {FaultKind::kExit, "exit"},
    {FaultKind::kCrash, "crash"},
    {FaultKind::kDeadlock, "deadlock"},
    {FaultKind::kStall, "stall"},
    {FaultKind::kSilent, "silent"},
    {FaultKind::kDuplicateGpu, "duplicate_gpu"},
    {FaultKind::kMissingWait, "missing_wait"},
    {FaultKind::kMayHang, "may_hang"},
    {FaultKind::kStridesIgnored, "strides_ignored"},
    {FaultKind::kFactorMisread, "factor_misread"},
    {FaultKind::kCallSite, "call_site"},
    {FaultKind::kNotFinite, "not_finite"},
    {FaultKind::kDrift, "drift"},
    {FaultKind::kFalseReplicate, "false_replicate"},
    {FaultKind::kUnevenShards, "uneven_shards"},
    {FaultKind::kPartialRead, "partial_read"},
    {FaultKind::kParameterMixup, "parameter_mixup"},
    {FaultKind::kEqualShards, "equal_shards"},
    {FaultKind::kSameBatch, "same_batch"},
};

}  // namespace

std::string_view Name(FaultKind kind) {
  for (const auto& [known, name] : kNames) {
    if (known == kind) return name;
  }
  throw Error(fmt::format("fault kind {} has no name", static_cast<int>(kind)));
}

FaultKind ParseFaultKind(std::string_view name) {
  for (const auto& [kind, known] : kNames) {
    if (known == name) return kind;
  }
  std::string all;
  for (const auto& [kind, known] : kNames) all += fmt::format(" {}", known);
  throw UsageError(fmt::format("'{}' is no kind of fault. These are:{}", name, all));
}

Fault MakeFault(FaultKind kind, std::vector<int> blamed, const std::string& headline,
                const std::vector<Activity>& activities) {
  std::ranges::sort(blamed);
  blamed.erase(std::unique(blamed.begin(), blamed.end()), blamed.end());
  Fault fault{kind, std::move(blamed), {}, headline + ListActivities(activities)};
  const auto add_site = [&](const std::string& site) {
    if (!site.empty() && std::ranges::count(fault.sites, site) == 0) fault.sites.push_back(site);
  };
  for (const Activity& one : activities) {
    if (std::ranges::binary_search(fault.ranks, one.rank)) add_site(one.site);
  }
  for (const Activity& one : activities) add_site(one.site);
  return fault;
}

}  // namespace heddle::job
