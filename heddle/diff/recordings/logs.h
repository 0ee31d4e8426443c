#pragma once

// What each rank of a recording has written, as plain values; docs/recordings.md gives the format.

#include <map>
#include <memory>
#include <set>

#include "heddle/diff/recordings/piece.h"

namespace heddle::diff {

// A tensor's part in one call of a module.
struct Use {
  std::string module;
  int call = 0;
  bool is_input = false;
  std::string name;
};

// One moment of the run, with the pieces of every rank that came by it.
struct Moment {
  enum class Kind : uint8_t { kEnter, kExit, kReduction, kGradient };

  Kind kind = Kind::kEnter;
  std::string key;  // The same in another recording of the model.
  std::string module;
  std::string type;  // Of the module.
  int call = 0;
  int step = 0;
  int depth = 0;  // Of an entry: how many recorded calls are around it.
  NamedPieces tensors;
  NamedPieces weights;
  std::vector<Use> uses;  // Of the tensor that a gradient belongs to, in order of time.

  // Positions in the recording, or -1: the entry of the module whose own code runs here, and for
  // an entry and an exit, each other.
  int caller = -1;
  int partner = -1;
};

// A call of a module that is inside no other, and the backward pass through it.
struct Pass {
  std::string model;
  int step = 0;
  bool has_gradients = false;
  int micro_batch = 0;  // Among the rank's in this step.
  int group = 0;        // Passes of both runs that hold the same samples have the same one.
  Samples samples;
};

// A moment as one rank has seen it.
struct Event {
  Moment moment;
  int pass = -1;  // In schema 1 there are none.
};

// A parameter's module, and its name in that.
using ParameterName = std::pair<std::string, std::string>;

// A box of a parameter that a rank holds.
struct Shard {
  std::vector<ParameterName> names;  // A tied parameter has several.
  Piece form;                        // Without a file.
  int group = -1;                    // Among the step's settings; -1 if no optimizer holds it.
};

// An optimizer's numbers by name, such as "lr".
using Settings = std::map<std::string, double>;

// One step of a rank, or the weights that it starts from.
struct StepLog {
  int number = 0;
  std::shared_ptr<std::vector<Shard>> shards;
  std::optional<Piece> summary;  // A row for each shard. Schema 1 has none.
  std::map<int, Piece> wholes;   // By shard: gradients, or at the start weights.
  std::vector<Settings> settings;
  std::optional<Piece> losses;
  std::optional<Piece> norms;
};

struct RankLog {
  std::vector<Event> events;
  std::vector<Pass> passes;
  std::vector<StepLog> starts;
  std::vector<StepLog> steps;
};

struct Logs {
  static bool AreAt(const Path& folder);

  // Reads the index alone. Throws UsageError.
  static Logs Read(const Path& given);

  int schema = 0;
  std::vector<RankLog> ranks;
  std::set<std::string> facts;
  std::string modules_end;  // Why it holds only summaries from some point on, or empty.
  std::string cut_short;    // Why it does not hold the whole run, or empty.
  std::string failure;      // The same, if that is a rank's failure and no limit of the recording.
};

}  // namespace heddle::diff
