#pragma once

#include "heddle/core/run_files.h"

namespace heddle::launch {

// The folder of --record. Where it holds an earlier recording, the ranks write to its subfolder
// `.next`, which takes that one's place only if it has become usable.
class RecordingFolder {
 public:
  // Throws UsageError unless `folder` is new, empty or an earlier recording.
  RecordingFolder(Path folder, int ranks, const RunFiles& files);
  RecordingFolder(const RecordingFolder&) = delete;
  RecordingFolder& operator=(const RecordingFolder&) = delete;
  ~RecordingFolder();

  // Where the ranks write.
  const Path& target() const { return target_; }

  // A rank has recorded a module's result.
  void NoteUsable();
  bool is_usable() const { return is_usable_; }
  bool has_earlier_one() const { return target_ != folder_; }

 private:
  void WriteManifest() const;

  Path folder_;
  Path target_;
  int ranks_;
  bool is_usable_ = false;
};

}  // namespace heddle::launch
