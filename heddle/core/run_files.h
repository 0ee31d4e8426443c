#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/core/files.h"

namespace heddle {

// What an output holds, which decides what it may replace.
enum class OutputKind : uint8_t {
  // A report replaces only an empty file, or an earlier report of its kind.
  kJson,
  kHtml,
  kTrace,
  kPrometheus,
  kCsv,
  kResult,  // The file of -o, which replaces any file that the run does not use.
  kFolder,  // No other file of the run may lie inside it.
};

// The files that one run reads and writes. A command declares them all before it starts, in any
// order, so that a slip of the hand costs neither a file nor the run. A declaration throws
// UsageError if an output would replace something that it must not. An empty path is ignored.
class RunFiles {
 public:
  // A file, or a folder with all that it holds.
  void Reads(const Path& input);
  // Each existing file that `words` name, as in "run.py" or "--config=small.json".
  void ReadsNamedIn(const std::vector<std::string>& words);

  void Writes(const Path& output, OutputKind kind);

  // Declares a file that heddle names itself. If `wanted` is taken by anything but such a file from
  // an earlier run, the name gains a number: "small.py" becomes "small.2.py".
  Path Choose(const Path& wanted);

  // Atomically. Whoever may not read one of the inputs may not read the output either.
  void Write(const Path& output, std::string_view bytes) const;
  // Makes the folder if it is missing, with the same care for privacy.
  void MakeFolder(const Path& folder) const;

 private:
  struct Output {
    Path path;
    OutputKind kind;
  };

  // Why `output` cannot be written beside the files declared so far, or "".
  std::string Clash(const Output& output) const;

  std::vector<Path> inputs_;
  std::vector<Output> outputs_;
  std::map<Path, Path> chosen_;
  std::filesystem::perms allowed_ = std::filesystem::perms::mask;
};

// What to tell the user when Choose has added a number.
std::string NumberedNameNotice(const Path& wanted, const Path& chosen);

}  // namespace heddle
