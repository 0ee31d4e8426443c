#include "heddle/fabric/catalogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::fabric {
namespace {

using Words = std::initializer_list<std::string_view>;

class Builder {
 public:
  Entries Build() && {
    AddPairs();
    AddConcurrentTestcases();
    AddMulticast();
    AddHost();
    Add("latency_device", "sm",
        {"latency", Pattern::kLatency, {.engine = Engine::kLatency, .read = true}, Link::kLatency});
    Add("latency_egm", "sm",
        {"latency",
         Pattern::kLatency,
         {{0, Memory::kEgm}, {}, Engine::kLatency, true},
         Link::kLatency});
    Add("csv_pattern", "", {"csv", Pattern::kCsv, {}, Link::kMixed});
    Add("nccl_all_reduce_within_nodes", "",
        {"nccl", Pattern::kWithinNodes, {.engine = Engine::kAllReduce}, Link::kNetwork, true});
    Add("nccl_all_reduce_node_pairs", "",
        {"nccl", Pattern::kNodePairs, {.engine = Engine::kAllReduce}, Link::kNetwork, true});
    return std::move(entries_);
  }

 private:
  void Add(const std::string& name, std::string_view engine, Entry entry) {
    if (engine == "localized_ce")
      entry.waiver = "how nvloom splits a buffer by locality domain is not documented";
    if (engine.starts_with("cft"))
      entry.waiver = "heddle has no kernels for the logical endpoints of CUDA 13.3";
    entries_[name] = std::move(entry);
  }

  // `form` has {0} for the way, {1} for read or write, and {2} for the engine.
  void AddEach(std::string_view form, Words ways, Words directions, Words engines, Entry entry) {
    for (const std::string_view way : ways) {
      for (const std::string_view direction : directions) {
        for (const std::string_view engine : engines) {
          entry.both_ways = way.starts_with("bidir") || way.starts_with("_bidir");
          entry.model.read = direction == "read";
          entry.model.engine = engine == "sm"    ? Engine::kSm
                               : engine == "tma" ? Engine::kTma
                                                 : Engine::kCe;
          Add(fmt::format(fmt::runtime(form), way, direction, engine), engine, entry);
        }
      }
    }
  }

  void AddPairs() {
    const Words ways{"unidir", "bidir"};
    const Words both{"read", "write"};
    const std::string form = "device_to_device_{0}_{1}_{2}";
    AddEach(form, ways, both, {"ce", "sm", "localized_ce"}, {"pairwise"});
    AddEach(form, ways, both, {"tma"}, {"pairwise-tma"});
    AddEach(form, ways, both, {"cft"}, {"pairwise-cft"});
    AddEach("gpu_to_rack_" + form, ways, both, {"ce", "sm", "tma", "localized_ce", "cft"},
            {"gpu-to-rack", Pattern::kGpuToRack});
    AddEach("rack_to_rack_{0}_device_to_device_{1}_{2}", ways, both,
            {"ce", "sm", "tma", "localized_ce"}, {"rack-to-rack", Pattern::kRackToRack});
    for (const auto& [target, memory] :
         {std::pair{"egm", Memory::kEgm}, {"device", Memory::kDevice}}) {
      const std::string egm = std::string("egm_to_") + target + "_{0}_{1}_{2}";
      const Copy model{{0, Memory::kEgm}, {0, memory}};
      AddEach(egm, {"unidir"}, both, {"ce", "sm"}, {"egm", Pattern::kPairwise, model, Link::kEgm});
      AddEach("gpu_to_rack_" + egm, {"unidir"}, both, {"ce", "sm"},
              {"egm-gpu-to-rack", Pattern::kGpuToRack, model, Link::kEgm});
    }
  }

  void AddConcurrentTestcases() {
    for (const auto& [prefix, pattern] : {std::pair{"bisect", Pattern::kBisect},
                                          {"bisect_random", Pattern::kRandomBisect},
                                          {"ring_random", Pattern::kRandomRing},
                                          {"fully_random", Pattern::kFullyRandom}}) {
      AddEach(prefix + std::string("_device_to_device_{1}_{2}"), {""}, {"read", "write"},
              {"ce", "sm", "tma", "localized_ce"}, {"fabric-stress", pattern});
    }
    const Words engines{"ce", "sm", "tma", "localized_ce", "cft"};
    for (const bool rack_aware : {false, true}) {
      const std::string prefix = rack_aware ? "rack_aware_" : "";
      Entry entry{.suite = rack_aware ? "rack-aware-all-to-one" : "all-to-one",
                  .pattern = Pattern::kAllToOne,
                  .rack_aware = rack_aware};
      AddEach(prefix + "all_to_one_device_to_device_{1}_{2}", {""}, {"write"}, engines, entry);
      entry.pattern = Pattern::kAllFromOne;
      AddEach(prefix + "all_from_one_device_to_device_{1}_{2}", {""}, {"read"}, engines, entry);
    }
  }

  void AddMulticast() {
    struct Kind {
      const char* suite;
      const char* alone;
      const char* together;
      Engine engine;
    };
    for (const Kind& kind :
         {Kind{"multicast", "mc", "mc", Engine::kMulticastStore},
          {"multicast", "mc_red", "mc_red", Engine::kMulticastAdd},
          {"multicast", "ce", "ce", Engine::kCe},
          {"multicast", "mc_ld_reduce", "mc_ld_reduce", Engine::kMulticastSum},
          {"multicast-tma", "tma_mc", "tma_mc", Engine::kTmaMulticastStore},
          {"multicast-tma", "tma_mc_red_single", "tma_mc_red_all", Engine::kTmaMulticastAdd},
          {"multicast-cft", "cft_mc", "cft_mc", Engine::kMulticastStore},
          {"multicast-cft", "cft_mc_red", "cft_mc_red", Engine::kMulticastAdd},
          {"multicast-cft", "cft_mc_pullred", "cft_mc_pullred", Engine::kMulticastSum}}) {
      Copy model{.engine = kind.engine, .read = kind.engine == Engine::kMulticastSum};
      (model.read ? model.from : model.to).memory = Memory::kMulticast;
      Add(fmt::format("multicast_{}_{}", model.read ? "all_to_one" : "one_to_all", kind.alone),
          kind.alone, {kind.suite, Pattern::kEachAlone, model, Link::kMulticast});
      Add(fmt::format("multicast_all_to_all_{}", kind.together), kind.together,
          {kind.suite, Pattern::kEachAtOnce, model, Link::kMulticast});
    }
  }

  void AddHost() {
    const Words ways{"", "_bidirectional"};
    const Words engines{"ce", "sm", "tma"};
    const Copy up{.from = {0, Memory::kHost}};
    const Copy down{.to = {0, Memory::kHost}};
    AddEach("host_to_device{0}_memcpy_{2}", ways, {"read"}, engines,
            {"host", Pattern::kEachAlone, up, Link::kHost});
    AddEach("device_to_host{0}_memcpy_{2}", ways, {"write"}, engines,
            {"host", Pattern::kEachAlone, down, Link::kHost});
    AddEach("host_to_all{0}_memcpy_{2}", ways, {"read"}, {"ce", "sm"},
            {"host", Pattern::kEachAtOnce, up, Link::kHost});
    AddEach("all_to_host{0}_memcpy_{2}", ways, {"write"}, {"ce", "sm"},
            {"host", Pattern::kEachAtOnce, down, Link::kHost});
    Add("host_device_latency_sm", "sm",
        {"host", Pattern::kEachAlone, {up.from, {}, Engine::kLatency, true}, Link::kHost});
    Add("device_local_copy", "ce", {"local", Pattern::kEachAlone, {}, Link::kLocal});
    AddEach("device_local_copy_{2}", {""}, {"write"}, {"sm", "tma"},
            {"local", Pattern::kEachAlone, {}, Link::kLocal});
  }

  Entries entries_;
};

bool IsInSuite(const std::string& suite, const Entry& entry) {
  if (suite == "bisect") return entry.pattern == Pattern::kBisect;
  if (suite == "one-to-all") return entry.pattern == Pattern::kAllFromOne && !entry.rack_aware;
  return entry.suite == suite;
}

std::vector<std::string> Expand(const std::string& name) {
  if (name == "egm_pairwise_write")
    return {"egm_to_egm_unidir_write_ce", "egm_to_egm_unidir_write_sm"};
  return {name == "bisect_write_sm" ? "bisect_device_to_device_write_sm" : name};
}

}  // namespace

const Entries& Catalogue() {
  static const Entries kEntries = Builder().Build();
  return kEntries;
}

std::vector<std::string> TestcaseNames() {
  std::vector<std::string> names;
  for (const auto& [name, entry] : Catalogue()) names.push_back(name);
  return names;
}

Entries Select(const Options& options) {
  if (options.suites.empty() && options.testcases.empty() && options.custom.empty())
    return Catalogue();
  Entries chosen;
  for (const std::string& suite : options.suites) {
    std::set<std::string> known{"bisect", "one-to-all"};
    for (const auto& [name, entry] : Catalogue()) {
      known.insert(entry.suite);
      if (IsInSuite(suite, entry)) chosen[name] = entry;
    }
    if (!known.contains(suite))
      throw UsageError(fmt::format("there is no suite '{}'. The suites are {}.", suite,
                                   Join({known.begin(), known.end()}, ", ")));
  }
  for (const std::string& asked : options.testcases) {
    for (const std::string& name : Expand(asked)) {
      if (!Catalogue().contains(name))
        throw UsageError(fmt::format("there is no testcase '{}'. -l lists them.", name));
      chosen[name] = Catalogue().at(name);
    }
  }
  for (const Testcase& testcase : options.custom) {
    const bool is_word = std::all_of(testcase.name.begin(), testcase.name.end(),
                                     [](unsigned char c) { return std::isalnum(c) || c == '_'; });
    if (testcase.name.empty() || !is_word || Catalogue().contains(testcase.name) ||
        chosen.contains(testcase.name) || !testcase.pattern)
      throw UsageError(
          fmt::format("testcase '{}' needs a pattern, and a name of its own made of letters, "
                      "digits and underscores",
                      testcase.name));
    chosen[testcase.name] = {
        .pattern = Pattern::kCustom, .link = Link::kMixed, .custom = &testcase};
  }
  return chosen;
}

}  // namespace heddle::fabric
