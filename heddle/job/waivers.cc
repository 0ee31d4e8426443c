#include "heddle/job/waivers.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::job {
namespace {

constexpr FaultKind kFinal[] = {FaultKind::kMismatch, FaultKind::kExit, FaultKind::kCrash,
                                FaultKind::kDeadlock, FaultKind::kSilent};

// Reports give a file relative to the working folder where they can, and users may give it whole.
bool AreOneSite(const std::string& a, const std::string& b) {
  return a == b || a.ends_with("/" + b) || b.ends_with("/" + a);
}

}  // namespace

Waiver ParseWaiver(std::string_view text) {
  const size_t first_colon = text.find(':');
  const FaultKind kind = ParseFaultKind(text.substr(0, first_colon));
  if (std::ranges::count(kFinal, kind) > 0)
    throw UsageError(
        fmt::format("'{}' cannot be ignored, since no job can go on after it", Name(kind)));
  if (first_colon == std::string_view::npos) return {kind};
  const size_t last_colon = text.rfind(':');
  if (last_colon <= first_colon + 1)
    throw UsageError(fmt::format("'{}' is not of the form KIND or KIND:FILE:LINE", text));
  const std::filesystem::path file = text.substr(first_colon + 1, last_colon - first_colon - 1);
  return {kind, fmt::format("{}:{}", file.lexically_normal().string(),
                            ParseInteger(text.substr(last_colon + 1), "the line to ignore"))};
}

bool IsWaived(std::span<const Waiver> waivers, FaultKind kind, std::span<const std::string> sites) {
  return std::ranges::any_of(waivers, [&](const Waiver& waiver) {
    const auto is_named = [&](const std::string& site) { return AreOneSite(site, waiver.site); };
    return waiver.kind == kind && (waiver.site.empty() || std::ranges::any_of(sites, is_named));
  });
}

}  // namespace heddle::job
