// Public.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace heddle::fabric {

// What is known of a rank's GPU. Texts are empty where nothing is.
struct Gpu {
  std::string host;
  int device = 0;
  std::string model;
  std::string pci;
  std::string rack;
  std::string position;  // In the rack: "tray 3, slot 12".

  std::string driver;
  std::string imex;  // The channels that it may use, or "none".
  std::string clique;
  std::string fabric_state;  // "completed" if all is well.
  std::optional<int> links;  // Active NVLinks.
  std::string health;        // NVML's health mask in words: "healthy", "degraded bandwidth".
  std::map<std::string, int64_t> link_errors;  // NVML's counters, each added over the links.
  // To each GPU of the report, as `nvidia-smi topo -m` has them: "NV18", "SYS".
  std::vector<std::string> connections;
};

// An end of a path.
struct Place {
  enum class Kind : uint8_t { kGpu, kNode, kRack, kAll, kHost };

  Kind kind = Kind::kGpu;
  int rank = 0;  // For a node or a rack, its lowest.

  auto operator<=>(const Place&) const = default;
};

struct Sample {
  Place from;
  Place to;
  double value = 0;
};

// What a testcase's figures depend on. kStaged is between GPUs by way of host memory.
enum class Link : uint8_t {
  kFabric,
  kEgm,
  kMulticast,
  kNetwork,
  kLatency,
  kHost,
  kLocal,
  kStaged,
  kMixed
};

struct Statistics {
  double min = 0;
  double mean = 0;
  double median = 0;
  double max = 0;
  double total = 0;
};

// One run of one testcase.
struct Result {
  std::string name;
  std::optional<int> repeat;
  std::string waiver;  // Why it did not run.

  // The matrix as it is printed, row by row: GB/s, or ns. 0 stands for no measurement.
  bool is_latency = false;
  std::vector<std::string> rows;
  std::vector<std::string> columns;
  std::vector<double> cells;
  std::vector<std::string> remarks;  // None, or one for each cell.
  std::string csv;                   // The output of a CSV pattern.

  Link link = Link::kFabric;
  bool is_pairs = false;      // A column for each source GPU and a row for each destination.
  bool both_ways = false;     // A figure adds the two directions.
  bool is_crowded = false;    // Its paths were measured at once.
  bool is_cut = false;        // The text or the time ran out, so a missing figure means nothing.
  int64_t message_bytes = 0;  // The largest, of a log of nccl-tests.
  // Unless `is_pairs`: the figures that can be set against each other.
  std::vector<Sample> samples;

  double seconds = 0;
  int64_t rounds = 0;
  int64_t remeasured = 0;

  double& cell(size_t row, size_t column) { return cells[row * columns.size() + column]; }
  double cell(size_t row, size_t column) const { return cells[row * columns.size() + column]; }
  // Whether one GPU copies to or from all others at once. Logs tell that only by the name.
  bool is_fan() const {
    return name.find("all_to_one") != std::string::npos ||
           name.find("one_to_all") != std::string::npos;
  }
  // Nothing if no cell was measured.
  std::optional<Statistics> statistics() const;
};

struct Corruption {
  std::string testcase;
  int from = 0;  // -1 for a sum over all ranks.
  int to = 0;
  int64_t offset = 0;  // In bytes, of the first wrong 32-bit word.
  uint32_t expected = 0;
  uint32_t found = 0;
  int64_t words = 0;  // How many were wrong.
};

struct Finding {
  std::string cause;  // A stable word; docs/fabric.md lists them.
  std::string detail;
  std::vector<int> gpus;
  std::vector<std::string> racks;
  std::string direction;              // "in" or "out", if only one is slow.
  std::optional<double> keeps;        // The share of the expected rate.
  std::string testcase;               // The first that showed it.
  std::vector<std::string> evidence;  // What NVML says of its GPUs.
};

struct Diagnosis {
  std::string verdict = "untested";  // Or "healthy", "degraded", "corrupt".
  std::vector<int> gpus;             // The ranks blamed.
  std::vector<Finding> findings;
  std::vector<std::vector<int>> groups;  // Of GPUs that are faster among themselves, within a node.
  std::vector<std::string> notes;
  std::vector<std::string> not_tested;

  // The verdict and its first reason in one line, as for a drained node.
  std::string summary() const;
};

struct Report {
  std::string backend;  // "cuda", "host", "simulated", or the tool whose log this was.
  std::vector<std::pair<std::string, std::string>> settings;
  std::optional<int64_t> buffer_bytes;
  std::optional<double> expected_rate;
  std::optional<int> expected_gpus;
  std::vector<Gpu> gpus;
  std::vector<Gpu> gpus_after;  // As a real run found them at its end.
  std::vector<Result> results;
  std::vector<Corruption> corruptions;
  std::vector<Finding> incidents;          // What the preflight and the watchdog saw.
  std::vector<std::string> passed_checks;  // Those of another tool, which leave no figures.
  std::vector<std::string> omissions;
  bool is_inconclusive = false;  // One of the omissions rules out "healthy".
  Diagnosis diagnosis;

  // A warning that the figures are not those of real GPUs; empty if they are.
  std::string caveat() const;
};

}  // namespace heddle::fabric
