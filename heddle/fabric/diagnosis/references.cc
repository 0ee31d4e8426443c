#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "heddle/core/statistics.h"
#include "heddle/core/text.h"
#include "heddle/fabric/diagnosis/analysis.h"
#include "heddle/fabric/names.h"
#include "heddle/report/ranges.h"

namespace heddle::fabric {
namespace {

constexpr double kShareOfExpected = 0.95;
constexpr double kShareOfOtherDirection = 0.8;
constexpr double kShareOfStaged = 0.7;
// Smaller copies do not reach the known rates.
constexpr int64_t kLargeBuffer = 256 << 20;
// Half of what the slowest NVLink carries.
constexpr double kLeastOfALink = 7;

struct Reference {
  KnownRate known;
  std::string source;  // It follows "85% of the 775.0 GB/s".

  bool IsMetBy(double rate) const { return rate >= known.least_share * known.rate; }
  std::string Shortfall(double rate) const {
    return fmt::format("{:.1f} GB/s, {:.0f}% of the {:.1f} GB/s {}", rate, 100 * rate / known.rate,
                       known.rate, source);
  }
};

// A GB200 rack has nine switch trays, each of which carries an equal part of every path.
bool IsOneSwitchTrayShort(double share) {
  constexpr double kShareWithoutOneTray = 8.0 / 9;
  constexpr double kMargin = 0.03;
  return std::abs(share - kShareWithoutOneTray) < kMargin;
}

class Judge {
 public:
  explicit Judge(Analysis& analysis)
      : analysis_(analysis), report_(analysis.report), topology_(analysis.topology) {}

  void Run(const FleetRates& fleet) {
    const std::vector<Readings>& readings = analysis_.readings;
    const bool has_fabric = std::any_of(readings.begin(), readings.end(), [](const Readings& one) {
      return one.result().link == Link::kFabric;
    });
    // Where several copies share a GPU's links, each gets less than a path alone.
    const bool has_pairs = std::ranges::any_of(readings, [](const Readings& one) {
      return one.result().link == Link::kFabric && one.result().is_pairs;
    });
    const bool on_gpus = OriginOf(report_) != Origin::kHost;
    bool judged = false;
    for (const Readings& one : readings) {
      const Result& result = one.result();
      const bool on_trunks = std::all_of(one.all.begin(), one.all.end(), IsOnSharedTrunk);
      if (result.is_latency || result.link == Link::kStaged || on_trunks) continue;
      if (report_.expected_rate && (result.link == Link::kFabric || !has_fabric) &&
          !(result.is_fan() && has_pairs)) {
        RequireExpected(one);
        judged = true;
      } else if (result.message_bytes > 0) {
        RequireBusRate(one, fleet.contains(FleetKey(result)));
        judged = true;
      } else if (on_gpus && RequireKnown(one)) {
        judged = true;
      }
      if (on_gpus && result.link == Link::kFabric) RequirePeerAccess(one);
    }
    if (!on_gpus) return;
    if (HasUsualSettings()) RequireBalance();
    if (HasUsualSettings() && (has_fabric || !report_.expected_rate)) JudgeHostLinks(fleet);
    RequireLikeFleet(fleet);
    if (held_to_ && analysis_.diagnosis.findings.empty())
      analysis_.diagnosis.notes.push_back(*held_to_);
    if (!judged && fleet.empty() && !analysis_.Has(causes::kEverything) && !readings.empty())
      analysis_.diagnosis.not_tested.emplace_back(
          "slowness that all paths share, since no rate is known for them; --expect or `fabric "
          "compare` gives one");
  }

 private:
  bool HasUsualSettings() const {
    const auto lowers_rates = [](const auto& setting) {
      return setting.first == settings::kBlockCount || setting.first == settings::kVerifyEachPass;
    };
    return report_.buffer_bytes.value_or(kLargeBuffer) >= kLargeBuffer && !topology_.SharesGpus() &&
           std::none_of(report_.settings.begin(), report_.settings.end(), lowers_rates);
  }

  // Returns whether the fastest tier meets the reference.
  bool RequireTopLevel(const Readings& one, const Reference& reference,
                       std::string_view hint = "") {
    const double level = one.top_level();
    if (reference.IsMetBy(level) && !held_to_ && one.result().link != Link::kHost) {
      held_to_ =
          fmt::format("{} reaches {:.1f} GB/s, and would fail under {:.1f}", one.result().name,
                      level, reference.known.least_share * reference.known.rate);
    }
    if (reference.IsMetBy(level)) return true;
    analysis_.AddOnce({.cause = causes::kEverything,
                       .detail = fmt::format("every path{} is slow: {}{}",
                                             one.result().link == Link::kHost ? " to the host" : "",
                                             reference.Shortfall(level), hint),
                       .keeps = level / reference.known.rate,
                       .testcase = one.result().name});
    return false;
  }

  // The paths that fall short, and that no slow part explains.
  std::vector<const Reading*> Short(const Readings& one,
                                    const std::function<bool(const Reading&)>& falls_short) const {
    std::set<int> blamed;
    for (const Finding& finding : analysis_.diagnosis.findings) {
      blamed.insert(finding.gpus.begin(), finding.gpus.end());
      if (finding.cause == causes::kRackPair || finding.cause == "scattered") return {};
    }
    const auto is_blamed = [&](Place end) {
      return end.kind < Place::Kind::kAll && blamed.contains(end.rank);
    };
    std::vector<const Reading*> slow;
    for (const Reading& r : one.all) {
      if (!IsOnSharedTrunk(r) && falls_short(r) && !is_blamed(r.from) && !is_blamed(r.to))
        slow.push_back(&r);
    }
    return slow;
  }

  void AddSplit(const Readings& one, const std::vector<const Reading*>& slow,
                const Reference& reference) {
    if (slow.empty() || analysis_.Has(causes::kEverything)) return;
    std::vector<double> rates;
    for (const Reading* r : slow) rates.push_back(r->value);
    std::vector<std::string> groups;
    for (const std::vector<int>& group : one.groups)
      groups.push_back("{" + FormatIndices(group) + "}");
    const Reading& first = *slow[0];
    std::string where = fmt::format("such as that from {} to {}", topology_.Describe(first.from),
                                    topology_.Describe(first.to));
    if (!groups.empty() && one.tiers[first.tier].kind != Tier::Kind::kWithinGroup)
      where = "between the groups " + JoinSome(groups, 8);
    analysis_.AddOnce(
        {.cause = causes::kSplit,
         .detail = fmt::format("{} of {} paths are slow, {}: {}", slow.size(), one.all.size(),
                               where, reference.Shortfall(Median(rates))),
         .keeps = Median(rates) / reference.known.rate,
         .testcase = one.result().name});
  }

  void RequireExpected(const Readings& one) {
    const Reference reference{{*report_.expected_rate, kShareOfExpected}, "that were expected"};
    if (!RequireTopLevel(one, reference)) return;
    AddSplit(one, Short(one, [&](const Reading& r) { return !reference.IsMetBy(r.value); }),
             reference);
  }

  // Returns whether a rate is known.
  bool RequireKnown(const Readings& one) {
    const System* system = topology_.system;
    if (system == nullptr || !HasUsualSettings()) return false;
    const Result& result = one.result();
    const double top = one.top_level();
    const auto known = KnownPathRate(*system, topology_.nodes[0].size(), result, top);
    // Cards need not have bridges, nor boards in different hosts any NVLink between them.
    const auto is_nvlink = [&](const Tier& tier) {
      if (tier.kind == Tier::Kind::kBetweenRacks || tier.level == 0) return false;
      if (system->wiring == Wiring::kRack) return true;
      return system->is_uniform() ? tier.kind != Tier::Kind::kBetweenNodes
                                  : OneWay(tier.level, result) > kFastestPcie;
    };
    if (!known || std::none_of(one.tiers.begin(), one.tiers.end(), is_nvlink)) return false;
    const Reference reference{*known, "of a healthy " + topology_.model};
    std::string_view hint;
    if (system->wiring == Wiring::kRack && IsOneSwitchTrayShort(top / known->rate)) {
      hint = ": about 1 of 9 switch trays";
    } else if (OneWay(top, result) <= kFastestPcie) {
      hint = ". That is PCIe's rate; see whether NVLink and the fabric manager are up";
    }
    if (!RequireTopLevel(one, reference, hint)) return true;
    const auto falls_short = [&](const Reading& r) {
      return is_nvlink(one.tiers[r.tier]) && !reference.IsMetBy(one.tiers[r.tier].level);
    };
    AddSplit(one, Short(one, falls_short), reference);
    return true;
  }

  void RequireBusRate(const Readings& one, bool has_fleet_rate) {
    const Result& result = one.result();
    const bool is_one_node = topology_.nodes.size() == 1;
    if (!topology_.is_uniform() && is_one_node && !topology_.gpus[0].model.empty()) {
      const std::string what =
          "the bus bandwidth, since no rate is known for these GPUs; --expect gives one";
      if (has_fleet_rate) return;
      if (report_.passed_checks.empty()) return analysis_.RuleOutHealthy(what);
      return analysis_.diagnosis.not_tested.push_back(what);
    }
    double rate = 0;
    if (topology_.is_uniform() && topology_.size() > 1) {
      const double peers = topology_.size() - 1;
      const bool may_be_mesh = topology_.system->wiring == Wiring::kBoard && peers < kGpusInAMesh;
      rate = is_one_node ? topology_.system->rate * (may_be_mesh ? peers / (kGpusInAMesh - 1) : 1)
                         : topology_.system->network;
    }
    const auto known = KnownBusRate(rate, result);
    if (known && is_one_node) {
      RequireTopLevel(one, {*known, "that the links of a healthy " + topology_.model + " carry"});
    } else if (!has_fleet_rate && !(known && Reference{*known}.IsMetBy(one.top_level()))) {
      const char* reason = rate > 0 && !known
                               ? "the messages are too small to fill a link; run it with -e 1G"
                           : topology_.nodes.size() > 1
                               ? "the log does not say what the network should carry; --expect does"
                               : "no rate is known for it; --expect gives one";
      analysis_.RuleOutHealthy(
          fmt::format("the bus bandwidth of {:.1f} GB/s, since {}", one.top_level(), reason));
    }
  }

  // Peer copies must be no slower than those through the host, and must use the links that there
  // are.
  void RequirePeerAccess(const Readings& one) {
    for (const Readings& other : analysis_.readings) {
      if (other.result().link == Link::kStaged &&
          other.result().both_ways == one.result().both_ways)
        RequireTopLevel(one, {{other.top_level(), kShareOfStaged},
                              "that copies through the host reach; check the IOMMU and PCIe ACS"});
    }
    if (!one.result().is_pairs || !HasUsualSettings()) return;
    const auto least = [&](const Reading& r) {
      return kLeastOfALink * topology_.LinksBetween(r.from.rank, r.to.rank) *
             (r.result->both_ways ? 2 : 1);
    };
    const std::vector<const Reading*> slow =
        Short(one, [&](const Reading& r) { return r.value < least(r); });
    if (!slow.empty())
      AddSplit(one, slow,
               {{2 * least(*slow[0]), 0.5}, "that even the slowest NVLinks would carry there"});
  }

  // The same board is sold on hosts with three generations of PCIe, so only the oldest is required.
  void JudgeHostLinks(const FleetRates& fleet) {
    constexpr KnownRate kPcie3{12, 0.7};
    for (const Readings& one : analysis_.readings) {
      const Result& result = one.result();
      if (result.link != Link::kHost || !result.name.ends_with("_ce") ||
          Contains(result.name, "bidir"))
        continue;
      if (topology_.is_uniform() &&
          !RequireTopLevel(one, {kPcie3, "that even PCIe 3 carries; see `lspci -vv`"}))
        return;
      if (fleet.contains(FleetKey(result)) || OriginOf(report_) != Origin::kGpus) return;
      return analysis_.diagnosis.not_tested.push_back(
          fmt::format("whether {:.1f} GB/s is this host's full rate to a GPU; `fabric compare` "
                      "with a good node tells",
                      one.top_level()));
    }
  }

  // Kernels read host memory slower than they write it on healthy machines too. So a gap counts
  // only if every engine that was tried shows it.
  void RequireBalance() {
    std::optional<Finding> gap;
    for (const Readings& up : analysis_.readings) {
      const std::string& name = up.result().name;
      if (!name.starts_with("host_to_device") || Contains(name, "bidirectional")) continue;
      for (const Readings& down : analysis_.readings) {
        if (down.result().name != ReplaceAll(name, "host_to_device", "device_to_host")) continue;
        const bool inward = up.top_level() < down.top_level();
        const Readings& slow = inward ? up : down;
        const double other = (inward ? down : up).top_level();
        if (slow.top_level() >= kShareOfOtherDirection * other) return;
        const auto count = std::count_if(slow.all.begin(), slow.all.end(), [&](const Reading& r) {
          return r.value < kShareOfOtherDirection * other;
        });
        const std::string gpus = count == std::ssize(slow.all)
                                     ? "every GPU"
                                     : fmt::format("{} of {} GPUs", count, slow.all.size());
        gap = {.cause = "direction_gap",
               .detail = fmt::format(
                   "{} reaches {:.1f} GB/s on {}, and the other direction {:.1f}; look at the "
                   "host's PCIe and IOMMU settings, and at no one GPU",
                   slow.result().name, slow.top_level(), gpus, other),
               .direction = inward ? "in" : "out",
               .keeps = slow.top_level() / other,
               .testcase = slow.result().name};
      }
    }
    if (gap) analysis_.AddOnce(*gap);
  }

  // As with a GPU, most tests of one kind of link must agree.
  void RequireLikeFleet(const FleetRates& fleet) {
    if (!analysis_.diagnosis.findings.empty()) return;
    std::map<Link, int> lead;
    std::map<Link, Finding> first;
    for (const Readings& one : analysis_.readings) {
      const Result& result = one.result();
      const auto usual = fleet.find(FleetKey(result));
      if (usual == fleet.end()) continue;
      const Reference reference{usual->second, "of like machines"};
      const double mean = MeanRate(one);
      lead[result.link] += reference.IsMetBy(mean) ? -1 : 1;
      if (reference.IsMetBy(mean)) continue;
      first.try_emplace(result.link,
                        Finding{.cause = "outlier",
                                .detail = fmt::format("{} has a mean of {}", result.name,
                                                      reference.Shortfall(mean)),
                                .keeps = mean / reference.known.rate,
                                .testcase = result.name});
    }
    for (const auto& [link, finding] : first) {
      if (lead[link] > 0) analysis_.AddOnce(finding);
    }
  }

  Analysis& analysis_;
  const Report& report_;
  const Topology& topology_;
  std::optional<std::string> held_to_;  // The first limit that was met.
};

}  // namespace

void JudgeAgainstReferences(Analysis& analysis, const FleetRates& fleet) {
  Judge(analysis).Run(fleet);
}

double MeanRate(const Readings& readings) {
  double sum = 0;
  for (const Reading& reading : readings.all) sum += reading.value;
  return sum / static_cast<double>(readings.all.size());
}

std::string FleetKey(const Result& result) {
  return fmt::format("{} {} {}", result.name, result.both_ways, result.message_bytes);
}

}  // namespace heddle::fabric
