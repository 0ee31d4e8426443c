#pragma once

#include <map>
#include <string>
#include <vector>

#include "heddle/core/files.h"

namespace heddle::reduce {

// The files beside a source, which its candidates may import, include or read.
struct Neighbours {
  // In a crowded folder only those that `hints`, or a neighbour already taken, mention by name.
  Neighbours(const Path& source, const std::vector<Path>& excluded, std::string hints);

  Path folder;
  // By relative path, folders before what they hold. Mutated code may write to these.
  std::vector<Path> copied;
  // Too large to copy.
  std::vector<Path> linked;
};

// A folder that looks like the source's own, in which one candidate runs at a time.
class Workspace {
 public:
  Workspace(const Neighbours& neighbours, Path folder);

  const Path& folder() const { return folder_; }

  // Undoes whatever the last run did, and writes the candidate.
  void Prepare(const Path& name, std::string_view contents);

 private:
  struct Stamp {
    int64_t size = 0, changed = 0, inode = 0;
    bool operator==(const Stamp&) const = default;
  };
  static Stamp StampOf(const Path& path);
  void RemoveChanged(const Path& folder, size_t& intact);
  void Restore();

  const Neighbours& neighbours_;
  Path folder_;
  std::map<Path, Stamp> stamps_;
};

}  // namespace heddle::reduce
