#pragma once

// What one rank has done, as plain values. python/heddle/_forecast writes it.

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace heddle::forecast {

// Work that was timed on a GPU.
struct Measured {
  double seconds = 0;
};

// An operator of a dry run.
struct Kernel {
  std::string name;
  std::string kind;
  double flops = 0;
  double bytes = 0;
};

struct Record {
  int64_t event = 0;
};

struct Wait {
  int64_t event = 0;
};

// The host waits for all streams and calls.
struct Synchronize {};

// A collective or a message. It starts once its stream has got here, and holds no stream up.
struct Call {
  int64_t event = 0;  // Of its end.
  std::string operation;
  size_t group = 0;
  double bytes = 0;  // Of the whole buffer, as nccl-tests counts them.
  int peer = -1;     // Of a message.
  std::string site;
  std::string pass;  // "forward" or "backward" if it is made inside a model.
};

struct Entry {
  int64_t stream = 0;
  std::variant<Measured, Kernel, Record, Wait, Synchronize, Call> what;
};
using Step = std::vector<Entry>;  // In the host's order.

// A moment is the number of allocations and releases before it.
struct Block {
  int64_t bytes = 0;
  int64_t start = 0;
  int64_t end = 0;
  std::string use;
  std::string site;
  std::string module;
};

struct Phase {
  int64_t start = 0;
  int step = 0;
  std::string name;  // "setup", "forward", "backward" or "update".
};

struct Trace {
  int rank = 0;
  int64_t peak_allocated = 0;
  int64_t peak_reserved = 0;
  bool has_run_out = false;
  bool has_joined = false;
  std::vector<Block> blocks;
  std::vector<Phase> phases;

  bool is_unsteady = false;  // It was stopped although its steps did not repeat.
  int step_count = 0;
  std::vector<int64_t> in_use_after_steps;
  std::vector<std::vector<int>> groups;
  Step step;  // The one of median length, among those after the warm-up.

  std::vector<std::pair<std::string, std::string>> made_up;  // A site, and what it does.
  std::vector<std::string> notes;
};

Trace ParseTrace(int rank, std::string_view json);

// Whether the first rank's messages inside its model go to other stages. Otherwise they go round a
// ring of like ranks, as in ring attention, where each sends as many as it receives.
bool HasStagesInsideModel(const Trace& first);

// The other stages of a pipeline that the rank exchanges messages with.
std::set<int> NeighbourStages(const Trace& trace, bool has_stages_inside_model);

}  // namespace heddle::forecast
