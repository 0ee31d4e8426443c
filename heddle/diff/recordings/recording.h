#pragma once

// Reads what `heddle launch --record` wrote; docs/diff.md gives the format.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "heddle/core/files.h"
#include "heddle/tensor/tensor.h"

namespace heddle::diff {

// What one rank holds of a tensor.
struct Piece {
  // What a DTensor says of itself.
  struct Placed {
    Shape whole;
    Shape offset;
    std::string partial;     // "sum", "avg", "max" or "min"; empty if it is no Partial.
    bool is_repeat = false;  // Another rank holds the same term of a Partial.
  };

  int rank = 0;
  Path file;
  int64_t start = 0;  // In bytes.
  DType dtype = DType::kF32;
  Shape shape;
  std::optional<Placed> placed;

  // Throws UsageError if the file does not hold it.
  Tensor Load() const;
};

using Pieces = std::vector<Piece>;

// A tensor's part in one call of a module.
struct Use {
  std::string module;
  int call = 0;
  bool is_input = false;
  std::string name;
};

// One moment of the run, with the pieces of every rank that came by it.
struct Moment {
  enum class Kind : uint8_t { kEnter, kExit, kReduction, kGradient, kParameterGradients };

  Kind kind = Kind::kEnter;
  std::string key;  // The same in another recording of the model.
  std::string module;
  std::string type;  // Of the module.
  int call = 0;
  int step = 0;
  std::vector<std::pair<std::string, Pieces>> tensors;
  std::vector<std::pair<std::string, Pieces>> weights;
  std::vector<Use> uses;  // Of the tensor that a gradient belongs to, in order of time.

  // Positions in the recording, or -1: the entry of the module whose own code runs here, and for
  // an entry and an exit, each other.
  int caller = -1;
  int partner = -1;
};

class Recording {
 public:
  static bool IsAt(const Path& folder);

  // Reads the index alone. Throws UsageError.
  explicit Recording(const Path& given);

  int ranks() const { return ranks_; }
  const std::vector<Moment>& moments() const { return moments_; }
  // Null if there is none.
  const Moment* Find(const std::string& key) const;
  const Moment* FindCall(Moment::Kind kind, const std::string& module, int call) const;
  bool used_tf32() const { return used_tf32_; }
  // Why it does not hold the whole run; empty if it does.
  const std::string& cut_short() const { return cut_short_; }
  // The same, if that is a rank's failure rather than a limit of the recording.
  const std::string& failure() const { return failure_; }
  bool is_full() const { return is_full_; }

 private:
  void ReadRank(const Path& folder, int rank);

  int ranks_ = 0;
  std::vector<Moment> moments_;
  std::map<std::string, int> positions_;
  bool used_tf32_ = false;
  std::string cut_short_;
  std::string failure_;
  bool is_full_ = false;
};

// Null if there is none.
const Pieces* Named(const std::vector<std::pair<std::string, Pieces>>& tensors,
                    std::string_view name);

}  // namespace heddle::diff
