#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/fabric/diagnosis/findings.h"
#include "heddle/fabric/fabric.h"
#include "heddle/fabric/known_rates.h"
#include "heddle/fabric/names.h"
#include "heddle/report/ranges.h"

namespace heddle::fabric {
namespace {

// Healthy machines of one model differ by 4%, and a lost switch tray costs 11%.
constexpr double kShareOfKnown = 0.92;
constexpr double kShareOfExpected = 0.95;
constexpr double kShareOfBaseline = 0.97;
constexpr double kShareOfOtherDirection = 0.8;
constexpr double kShareOfStaged = 0.7;
// Smaller copies do not reach the known rates.
constexpr int64_t kLargeBuffer = 256 << 20;

double TopLevel(const Readings& readings) {
  double top = 0;
  for (const Tier& tier : readings.tiers) top = std::max(top, tier.level);
  return top;
}

bool IsOnSharedTrunk(const Reading& reading) {
  return reading.result->is_crowded && reading.crosses_racks;
}

// A rate that the fastest tier of a result should come close to.
struct Reference {
  enum class Kind : uint8_t { kExpected, kKnownForModel, kThroughHost };

  Kind kind;
  double rate;

  double least_share() const {
    if (kind == Kind::kExpected) return kShareOfExpected;
    return kind == Kind::kKnownForModel ? kShareOfKnown : kShareOfStaged;
  }
};

// A GB200 rack has nine switch trays, each of which carries an equal part of every path.
bool IsOneSwitchTrayShort(double share) {
  constexpr double kShareWithoutOneTray = 8.0 / 9;
  constexpr double kMargin = 0.03;
  return std::abs(share - kShareWithoutOneTray) < kMargin;
}

class Analysis {
 public:
  explicit Analysis(const Report& report) : report_(report), topology_(report.gpus) {
    for (const Result& result : report.results) {
      if (Readings own(result, topology_); !own.all.empty()) readings.push_back(std::move(own));
    }
  }

  const Topology& topology() const { return topology_; }

  // Matrices are judged one by one, and one way before both, since that tells the direction. Sparse
  // results are judged together first, for a port that each alone meets with only one peer.
  void AgainstPeers(std::string_view reference_name) {
    std::map<std::pair<Link, bool>, std::vector<Readings*>> families;
    for (Readings& one : readings) {
      // A user's own pattern crosses the same ports as the built-in ones.
      const Link link = Of(one).link == Link::kMixed ? Link::kFabric : Of(one).link;
      families[{link, Of(one).is_latency}].push_back(&one);
    }
    std::optional<Search> of_fabric;
    for (const auto& [family, members] : families) {
      if (family.first == Link::kStaged) continue;
      Search search(topology_);
      if (of_fabric && family.first <= Link::kLatency) search.Inherit(*of_fabric);
      for (const bool both_ways : {false, true}) SearchAmong(members, both_ways, search);
      for (Finding& finding : SlowParts(search, topology_, reference_name))
        diagnosis.findings.push_back(std::move(finding));
      if (family.first == Link::kFabric) of_fabric = search;
    }
  }

  void AgainstReferences(bool by_model) {
    const bool has_fabric = std::any_of(readings.begin(), readings.end(), [](const Readings& one) {
      return Of(one).link == Link::kFabric;
    });
    const bool known_applies =
        by_model && report_.buffer_bytes.value_or(kLargeBuffer) >= kLargeBuffer && !SharesGpus();
    bool judged = false;
    for (const Readings& one : readings) {
      const Result& result = Of(one);
      const bool on_trunks = std::all_of(one.all.begin(), one.all.end(), IsOnSharedTrunk);
      if (result.is_latency || result.link == Link::kStaged || on_trunks) continue;
      const std::optional<double> known =
          known_applies ? KnownRate(report_.gpus[0].model, topology_.nodes[0].size(), result)
                        : std::nullopt;
      if (report_.expected_rate && (result.link == Link::kFabric || !has_fabric)) {
        RequireLevel(one, {Reference::Kind::kExpected, *report_.expected_rate});
        judged = true;
      } else if (known) {
        RequireLevel(one, {Reference::Kind::kKnownForModel, *known});
        judged = true;
      }
      for (const Readings& other : readings) {
        if (!by_model || &other == &one) continue;
        if (Of(other).link == Link::kStaged && result.link == Link::kFabric &&
            Of(other).both_ways == result.both_ways)
          RequireLevel(one, {Reference::Kind::kThroughHost, TopLevel(other)});
        if (known_applies &&
            (IsReverse(result.name, Of(other).name) || IsReverse(Of(other).name, result.name)))
          RequireBalance(one, other);
      }
    }
    if (!judged && by_model && !readings.empty())
      diagnosis.not_tested.emplace_back(
          "slowness that all paths share, since no rate is known for them; --expect or `fabric "
          "compare` gives one");
  }

  void NoteTiers() {
    for (const Readings& one : readings) {
      std::vector<std::string> levels;
      double lowest = TopLevel(one);
      for (const Tier& tier : one.tiers) {
        if (tier.level == 0) continue;
        levels.push_back(fmt::format("{:.1f} GB/s {}", tier.level, tier.name()));
        lowest = std::min(lowest, tier.level);
      }
      if (Of(one).is_crowded || Of(one).is_latency || Of(one).link == Link::kStaged ||
          lowest > 0.95 * TopLevel(one))
        continue;
      std::vector<std::string> groups;
      for (const std::vector<int>& group : one.groups)
        groups.push_back("{" + FormatIndices(group) + "}");
      diagnosis.groups = one.groups;
      diagnosis.notes.push_back(fmt::format(
          "{} has tiers, which are taken for topology and not for faults: {}{}", Of(one).name,
          Join(levels, ", "), groups.empty() ? "" : ". The groups are " + JoinSome(groups, 8)));
      return;
    }
  }

  void AddOnce(Finding finding) {
    const auto same = [&](const Finding& earlier) { return earlier.cause == finding.cause; };
    if (std::none_of(diagnosis.findings.begin(), diagnosis.findings.end(), same))
      diagnosis.findings.push_back(std::move(finding));
  }

  Diagnosis Conclude() && {
    std::vector<Finding> findings = CorruptParts(report_.corruptions, topology_);
    findings.insert(findings.end(), report_.incidents.begin(), report_.incidents.end());
    diagnosis.findings.insert(diagnosis.findings.begin(), findings.begin(), findings.end());
    std::set<int> blamed;
    for (const Finding& finding : diagnosis.findings)
      blamed.insert(finding.gpus.begin(), finding.gpus.end());
    diagnosis.gpus.assign(blamed.begin(), blamed.end());
    if (SharesGpus())
      diagnosis.notes.emplace_back(
          "some ranks share a GPU, so their figures are not those of a fabric");

    std::map<std::string, std::vector<std::string>> waived;
    for (const Result& result : report_.results) {
      if (!result.waiver.empty()) waived[result.waiver].push_back(result.name);
    }
    for (const auto& [reason, names] : waived)
      diagnosis.not_tested.push_back(fmt::format("{}, since {}", JoinSome(names, 2), reason));
    diagnosis.not_tested.insert(diagnosis.not_tested.end(), report_.omissions.begin(),
                                report_.omissions.end());
    // Figures that cannot be judged count only where heddle itself checked the data.
    const bool own_run = report_.backend == backends::kCuda || OriginOf(report_) != Origin::kGpus;
    const bool measured =
        (own_run || !readings.empty()) &&
        std::any_of(report_.results.begin(), report_.results.end(), [](const Result& result) {
          return std::any_of(result.cells.begin(), result.cells.end(),
                             [](double value) { return value > 0; });
        });
    const std::vector<int> absent = GpusWithoutPaths();
    if (!absent.empty())
      diagnosis.not_tested.push_back(fmt::format(
          "GPU {}, which has no figure for any path to another", FormatIndices(absent)));
    if (!report_.corruptions.empty()) {
      diagnosis.verdict = verdicts::kCorrupt;
    } else if (!diagnosis.findings.empty()) {
      diagnosis.verdict = verdicts::kDegraded;
    } else {
      diagnosis.verdict = measured && absent.empty() ? verdicts::kHealthy : verdicts::kUntested;
    }
    return std::move(diagnosis);
  }

  // Where other GPUs have such figures. A log shows a dead GPU as it does one that was left out.
  std::vector<int> GpusWithoutPaths() const {
    std::set<size_t> reached;
    size_t size = 0;
    for (const Result& result : report_.results) {
      if (!result.is_pairs || result.rows.size() != result.columns.size()) continue;
      size = std::max(size, result.rows.size());
      for (size_t cell = 0; cell < result.cells.size(); ++cell) {
        const size_t row = cell / result.rows.size();
        const size_t column = cell % result.rows.size();
        if (row != column && result.cells[cell] > 0) reached.insert({row, column});
      }
    }
    std::vector<int> absent;
    for (size_t rank = 0; rank < size && !reached.empty(); ++rank) {
      if (!reached.contains(rank)) absent.push_back(static_cast<int>(rank));
    }
    return absent;
  }

  bool SharesGpus() const {
    std::set<std::string> places;
    return std::any_of(report_.gpus.begin(), report_.gpus.end(), [&](const Gpu& gpu) {
      return !gpu.pci.empty() && !places.insert(gpu.host + "/" + gpu.pci).second;
    });
  }

  static const Result& Of(const Readings& one) { return *one.all[0].result; }

  std::vector<Readings> readings;
  Diagnosis diagnosis;

 private:
  static void SearchAmong(const std::vector<Readings*>& members, bool both_ways, Search& search) {
    std::vector<const Readings*> sparse;
    for (Readings* one : members) {
      if (Of(*one).both_ways != both_ways) continue;
      if (Of(*one).is_pairs) {
        search.Examine(*one, /*down_to_paths=*/true);
      } else {
        sparse.push_back(one);
      }
    }
    if (sparse.size() > 1) {
      Readings pooled = *sparse[0];
      for (size_t i = 1; i < sparse.size(); ++i) pooled.Append(*sparse[i]);
      // A full trunk holds all its copies to one rate, and so hides a slow port.
      const double top = TopLevel(pooled);
      std::erase_if(pooled.all, [&](const Reading& reading) {
        return IsOnSharedTrunk(reading) && pooled.tiers[reading.tier].level < 0.8 * top;
      });
      search.Examine(pooled, /*down_to_paths=*/false);
    }
    for (const Readings* one : sparse) {
      Readings rest = *one;
      std::erase_if(rest.all, [&](const Reading& reading) { return search.Explains(reading); });
      search.Examine(rest, /*down_to_paths=*/true);
    }
  }

  static bool IsReverse(const std::string& name, const std::string& other) {
    return name.starts_with("host_to_device") && !Contains(name, "bidirectional") &&
           other == ReplaceAll(name, "host_to_device", "device_to_host");
  }

  // It follows "85% of the 775.0 GB/s".
  std::string Describe(const Reference& reference) const {
    if (reference.kind == Reference::Kind::kExpected) return "that were expected";
    if (reference.kind == Reference::Kind::kKnownForModel)
      return "of a healthy " + report_.gpus[0].model;
    return "that copies through the host reach; check the IOMMU and PCIe ACS";
  }

  void RequireLevel(const Readings& one, const Reference& reference) {
    const double level = TopLevel(one);
    if (level >= reference.least_share() * reference.rate) return;
    const double share = level / reference.rate;
    const bool one_tray = reference.kind == Reference::Kind::kKnownForModel &&
                          IsGb200(report_.gpus[0].model) && IsOneSwitchTrayShort(share);
    AddOnce(
        {.cause = "everything",
         .detail = fmt::format("every path is slow: {:.1f} GB/s, {:.0f}% of the {:.1f} GB/s {}{}",
                               level, 100 * share, reference.rate, Describe(reference),
                               one_tray ? ": about 1 of 9 switch trays" : ""),
         .keeps = share,
         .testcase = Of(one).name});
  }

  void RequireBalance(const Readings& one, const Readings& reverse) {
    const double share = TopLevel(one) / TopLevel(reverse);
    if (share >= kShareOfOtherDirection) return;
    AddOnce({.cause = "direction_gap",
             .detail =
                 fmt::format("{} reaches {:.1f} GB/s on every GPU, and the other direction {:.1f}; "
                             "look at the host's PCIe and IOMMU settings, and at no one GPU",
                             Of(one).name, TopLevel(one), TopLevel(reverse)),
             .direction = Of(one).name.starts_with("host") ? "in" : "out",
             .keeps = share,
             .testcase = Of(one).name});
  }

  const Report& report_;
  Topology topology_;
};

// For each GPU of `report`, its rank in `baseline`. If they are other machines, ranks stand as they
// are.
std::vector<std::optional<int>> MatchGpus(const Report& baseline, const Report& report,
                                          Diagnosis& diagnosis) {
  const auto identity = [](const Gpu& gpu) {
    return gpu.host + "/" + (gpu.pci.empty() ? std::to_string(gpu.device) : gpu.pci);
  };
  std::map<std::string, int> old_ranks;
  for (int rank = 0; rank < std::ssize(baseline.gpus); ++rank)
    old_ranks[identity(baseline.gpus[rank])] = rank;
  const bool known = old_ranks.size() == baseline.gpus.size() &&
                     std::any_of(report.gpus.begin(), report.gpus.end(),
                                 [&](const Gpu& gpu) { return old_ranks.contains(identity(gpu)); });
  std::vector<std::optional<int>> matches(report.gpus.size());
  for (int rank = 0; rank < std::ssize(matches); ++rank) {
    if (!known && rank < std::ssize(baseline.gpus)) matches[rank] = rank;
    if (known && old_ranks.contains(identity(report.gpus[rank])))
      matches[rank] = old_ranks.at(identity(report.gpus[rank]));
  }
  if (report.gpus.size() < baseline.gpus.size())
    diagnosis.findings.push_back(
        {"missing_gpus", fmt::format("the baseline has {} GPUs, and this run {}",
                                     baseline.gpus.size(), report.gpus.size())});
  return matches;
}

// Turns each reading into a share of the same path's in the baseline, or else of its tier's there.
void DivideBy(const Readings& old, const std::vector<std::optional<int>>& matches, Readings& now) {
  std::map<Part, const Reading*> before;
  std::map<Tier::Kind, double> levels;
  Readings middle = old;
  middle.Level(0.5, [&](const Reading& reading) { return old.Share(reading) > 0.95; });
  for (const Reading& reading : old.all) {
    before[{reading.from, reading.to}] = &reading;
    levels[old.tiers[reading.tier].kind] = middle.tiers[reading.tier].level;
  }
  const auto then = [&](Place place) {
    return place.kind >= Place::Kind::kAll ? place
                                           : Place{place.kind, matches[place.rank].value_or(-1)};
  };
  for (Reading& reading : now.all) {
    auto same = before.find({then(reading.from), then(reading.to)});
    if (same == before.end() && reading.result->both_ways)
      same = before.find({then(reading.to), then(reading.from)});
    const Tier::Kind tier = now.tiers[reading.tier].kind;
    reading.value /= same != before.end()    ? same->second->value
                     : levels.contains(tier) ? levels.at(tier)
                                             : now.tiers[reading.tier].level;
    // A part that has been repaired must not make the others look slow.
    if (same != before.end() && middle.Share(*same->second) < kShareOfBaseline)
      reading.value = std::min(reading.value, 1.0);
  }
  now.Level(Readings::kHealthyQuantile, [](const Reading&) { return true; });
}

}  // namespace

Diagnosis Diagnose(const Report& report) {
  Analysis analysis(report);
  // Processes that share cores and memory differ too much to be set against each other.
  const bool comparable = OriginOf(report) != Origin::kHost;
  if (comparable) {
    analysis.AgainstPeers("its peers'");
    analysis.NoteTiers();
  } else if (!report.expected_rate) {
    analysis.diagnosis.not_tested.emplace_back(
        "speed, and any GPU: the host back end only checks the data");
  }
  analysis.AgainstReferences(/*by_model=*/comparable);
  return std::move(analysis).Conclude();
}

Diagnosis Compare(const Report& baseline, const Report& report) {
  if (OriginOf(baseline) != OriginOf(report))
    throw UsageError(fmt::format(
        "the baseline is from {} and the other report from {}, so they cannot be compared",
        baseline.backend, report.backend));
  if (baseline.buffer_bytes && report.buffer_bytes && baseline.buffer_bytes != report.buffer_bytes)
    throw UsageError(
        fmt::format("the baseline has buffers of {} bytes and the other report of {}, so their "
                    "rates differ anyway",
                    *baseline.buffer_bytes, *report.buffer_bytes));
  Analysis old(baseline);
  Analysis now(report);
  const auto matches = MatchGpus(baseline, report, now.diagnosis);
  std::vector<std::string> unmatched;
  std::vector<Readings> compared;
  for (Readings& one : now.readings) {
    const auto same = std::find_if(
        old.readings.begin(), old.readings.end(),
        [&](const Readings& other) { return Analysis::Of(other).name == Analysis::Of(one).name; });
    if (same == old.readings.end()) {
      unmatched.push_back(Analysis::Of(one).name);
    } else {
      DivideBy(*same, matches, compared.emplace_back(std::move(one)));
    }
  }
  now.readings = std::move(compared);
  if (!unmatched.empty())
    now.diagnosis.not_tested.push_back(JoinSome(unmatched, 3) +
                                       ", since the baseline has no such result");
  now.AgainstPeers("its baseline");
  for (const Readings& one : now.readings) {
    std::vector<int> counts(one.tiers.size());
    for (const Reading& reading : one.all) ++counts[reading.tier];
    const Result& result = Analysis::Of(one);
    const double share = result.link == Link::kFabric ? kShareOfBaseline : kShareOfKnown;
    const bool all = TopLevel(one) < share;
    for (size_t i = 0; i < one.tiers.size(); ++i) {
      const Tier& tier = one.tiers[i];
      // A few readings must fall further, and a tier that holds a slow part is explained by it.
      if (counts[i] == 0 || tier.level >= (counts[i] < 6 ? share - 0.04 : share) ||
          (!all && (result.is_crowded || !now.diagnosis.findings.empty())))
        continue;
      const bool trunk =
          !all && tier.kind == Tier::Kind::kBetweenRacks && now.topology().racks.size() == 2;
      now.AddOnce({.cause = trunk ? causes::kRackPair : "everything",
                   .detail = fmt::format("every path{} keeps {:.1f}% of its baseline",
                                         all ? "" : " " + tier.name(), 100 * tier.level),
                   .keeps = tier.level,
                   .testcase = result.name});
    }
  }
  if (const std::vector<int> slow = Diagnose(baseline).gpus; !slow.empty())
    now.diagnosis.notes.push_back("the baseline itself blames GPU " + FormatIndices(slow));
  const bool nothing_compared = now.readings.empty();
  Diagnosis diagnosis = std::move(now).Conclude();
  if (nothing_compared && diagnosis.verdict == verdicts::kHealthy)
    diagnosis.verdict = verdicts::kUntested;
  return diagnosis;
}

}  // namespace heddle::fabric
