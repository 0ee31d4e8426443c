#pragma once

#include <list>
#include <string>
#include <vector>

#include "heddle/core/files.h"
#include "heddle/launch/board/board.h"
#include "heddle/launch/connection.h"

namespace heddle::launch {

// The processes that a script has started itself. Each connects to a socket in the scratch folder,
// and says which rank it is. A script may run several jobs, one after another.
class SpawnedRanks {
 public:
  struct Member : Connection {
    int pid = 0;
  };

  explicit SpawnedRanks(const Path& scratch);

  int listener() const { return listener_.get(); }
  void Accept();
  std::list<Member>& members() { return members_; }

  // Makes `member` a rank. Returns whether that begins a job. Throws UsageError if the last one
  // still runs then.
  bool Admit(Connection& member, int rank, int ranks);

  int jobs() const { return jobs_; }
  // For the files of the latest job.
  Path folder() const { return scratch_ / ("job" + std::to_string(jobs_)); }

  // For ranks that have ended without a word. The launcher is not their parent.
  void NoteDeaths(Board& board);

 private:
  Path scratch_;
  Descriptor listener_;
  std::list<Member> members_;
  int jobs_ = 0;
  int ranks_ = 0;
};

}  // namespace heddle::launch
