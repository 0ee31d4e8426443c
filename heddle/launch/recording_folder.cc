#include "heddle/launch/recording_folder.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <utility>

#include "heddle/core/error.h"

namespace heddle::launch {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifest = "recording.json";
constexpr const char* kNext = ".next";

std::vector<Path> FilesOfRanks(const Path& folder) {
  std::vector<Path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    for (const char* pattern : {"rank[0-9]*.jsonl", "rank[0-9]*-[0-9]*.safetensors"}) {
      if (fnmatch(pattern, entry.path().filename().c_str(), 0) == 0) files.push_back(entry.path());
    }
  }
  return files;
}

// Replaces the recording in `folder` by the next one if that is usable, which its manifest shows.
// Otherwise the next one is dropped.
void AdoptNextRecording(const Path& folder) {
  const Path next = folder / kNext;
  if (fs::exists(next / kManifest)) {
    for (const Path& file : FilesOfRanks(folder)) fs::remove(file);
    for (const Path& file : FilesOfRanks(next)) fs::rename(file, folder / file.filename());
    fs::rename(next / kManifest, folder / kManifest);
  }
  if (!fs::exists(next)) return;
  for (const Path& file : FilesOfRanks(next)) fs::remove(file);
  std::error_code holds_other_files;
  fs::remove(next, holds_other_files);
}

}  // namespace

RecordingFolder::RecordingFolder(Path folder, int ranks, const RunFiles& files)
    : folder_(std::move(folder)), target_(folder_), ranks_(ranks) {
  const bool has_earlier_one = fs::exists(folder_ / kManifest);
  if (!has_earlier_one && fs::is_directory(folder_) && !fs::is_empty(folder_)) {
    throw UsageError(
        fmt::format("--record: {} is neither empty nor an earlier recording", folder_.string()));
  }
  files.MakeFolder(folder_);
  if (has_earlier_one) {
    AdoptNextRecording(folder_);  // A launcher that was killed has left that undone.
    target_ /= kNext;
    files.MakeFolder(target_);
  } else {
    WriteManifest();
  }
  for (int rank = 0; rank < ranks; ++rank)
    WriteFile(target_ / fmt::format("rank{}.jsonl", rank), "");
}

RecordingFolder::~RecordingFolder() {
  try {
    AdoptNextRecording(folder_);
  } catch (const fs::filesystem_error&) {
    return;  // `diff` reads a usable recording where it lies.
  }
}

void RecordingFolder::NoteUsable() {
  if (!std::exchange(is_usable_, true)) WriteManifest();
}

void RecordingFolder::WriteManifest() const {
  WriteFileAtomically(target_ / kManifest,
                      fmt::format("{{\"schema\": 2, \"ranks\": {}}}\n", ranks_));
}

}  // namespace heddle::launch
