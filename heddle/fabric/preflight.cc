#include "heddle/fabric/preflight.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "heddle/core/statistics.h"
#include "heddle/core/text.h"
#include "heddle/report/ranges.h"

namespace heddle::fabric {
namespace {

std::string HostsOf(const Topology& topology, const std::vector<int>& ranks) {
  std::vector<std::string> hosts;
  for (const int rank : ranks) {
    if (hosts.empty() || hosts.back() != topology.gpus[rank].host)
      hosts.push_back(topology.gpus[rank].host);
  }
  return fmt::format("{} (GPU{} {})", JoinSome(hosts, 6), ranks.size() > 1 ? "s" : "",
                     FormatIndices(ranks));
}

class PreflightChecks {
 public:
  explicit PreflightChecks(const Topology& topology) : topology_(topology) {}

  // The ranks for each known value of a fact.
  std::map<std::string, std::vector<int>> Holders(std::string Gpu::*fact) const {
    std::map<std::string, std::vector<int>> holders;
    for (int rank = 0; rank < topology_.size(); ++rank) {
      if (!(topology_.gpus[rank].*fact).empty())
        holders[topology_.gpus[rank].*fact].push_back(rank);
    }
    return holders;
  }

  void Add(const char* cause, const std::vector<int>& ranks, const std::string& complaint,
           const char* remedy) {
    findings.push_back(
        {cause, fmt::format("{}: {}. {}", HostsOf(topology_, ranks), complaint, remedy), ranks});
  }

  void RequireAlike(std::string Gpu::*fact, const char* cause, const char* name,
                    const char* remedy) {
    const auto holders = Holders(fact);
    const auto usual =
        std::max_element(holders.begin(), holders.end(), [](const auto& a, const auto& b) {
          return std::pair(a.second.size(), b.second[0]) < std::pair(b.second.size(), a.second[0]);
        });
    for (const auto& [value, ranks] : holders) {
      if (value != usual->first)
        Add(cause, ranks, fmt::format("the {} is {}, and elsewhere {}", name, value, usual->first),
            remedy);
    }
  }

  // Only a clique that spans hosts needs IMEX.
  void RequireImex() {
    const auto cliques = Holders(&Gpu::clique);
    const bool needed = std::any_of(cliques.begin(), cliques.end(), [&](const auto& clique) {
      return topology_.node_of[clique.second.front()] != topology_.node_of[clique.second.back()];
    });
    const char* remedy =
        "Start nvidia-imex, and give the job the same /dev/nvidia-caps-imex-channels/channelN on "
        "every host.";
    if (const auto holders = Holders(&Gpu::imex); needed && holders.contains("none")) {
      Add("imex", holders.at("none"),
          "there is no IMEX channel, so memory cannot be shared with other hosts", remedy);
    } else if (needed) {
      RequireAlike(&Gpu::imex, "imex", "IMEX channel", remedy);
    }
  }

  void RequireRegistered() {
    for (const auto& [state, ranks] : Holders(&Gpu::fabric_state)) {
      if (state != "completed")
        Add("fabric_state", ranks, "the fabric state is " + state,
            "See the fabric manager's log, and reset the GPU once the switches are up.");
    }
  }

  void RequireLinks() {
    std::map<std::string, std::vector<int>> counts;
    for (const Gpu& gpu : topology_.gpus) {
      if (gpu.links) counts[gpu.model].push_back(*gpu.links);
    }
    std::map<std::string, int> usual;
    for (const auto& [model, links] : counts) usual[model] = Mode(links);
    for (int rank = 0; rank < topology_.size(); ++rank) {
      const Gpu& gpu = topology_.gpus[rank];
      if (!gpu.links || *gpu.links >= usual[gpu.model]) continue;
      findings.push_back(
          {"links",
           fmt::format("{} has {} active links, and its peers {}. `nvidia-smi nvlink --status` "
                       "shows which is down; reseat the tray if a reset does not bring it back.",
                       topology_.Describe(GpuAt(rank)), *gpu.links, usual[gpu.model]),
           {rank}});
    }
  }

  void RequireCount(int expected) {
    if (topology_.size() >= expected) return;
    std::string detail =
        fmt::format("{} GPUs were expected, and {} take part.", expected, topology_.size());
    std::vector<std::string> short_ones;
    for (const auto* groups : {&topology_.racks, &topology_.nodes}) {
      size_t full = 0;
      for (const std::vector<int>& group : *groups) full = std::max(full, group.size());
      for (const std::vector<int>& group : *groups) {
        if (group.size() == full) continue;
        short_ones.push_back(fmt::format("{} has {} of {}",
                                         groups == &topology_.racks
                                             ? "rack " + topology_.RackName(group[0])
                                             : topology_.gpus[group[0]].host,
                                         group.size(), full));
      }
    }
    if (!short_ones.empty()) detail += " " + JoinSome(short_ones, 8) + ".";
    findings.push_back({"missing_gpus",
                        detail + " Check the job's allocation, and `nvidia-smi -L` on each host."});
  }

  std::vector<Finding> findings;

 private:
  const Topology& topology_;
};

}  // namespace

std::vector<Finding> Preflight(const Topology& topology, std::optional<int> expected_gpus) {
  PreflightChecks checks(topology);
  if (expected_gpus) checks.RequireCount(*expected_gpus);
  checks.RequireAlike(&Gpu::driver, "driver", "driver", "Install the same driver on every host.");
  checks.RequireAlike(
      &Gpu::clique, "clique", "NVLink clique",
      "It is in another partition: add it to this one, or leave it out of the job.");
  checks.RequireImex();
  checks.RequireRegistered();
  checks.RequireLinks();
  return std::move(checks.findings);
}

}  // namespace heddle::fabric
