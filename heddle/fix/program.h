#pragma once

#include <string>
#include <vector>

#include "heddle/core/files.h"
#include "heddle/syntax/encoding.h"
#include "heddle/syntax/tree.h"

namespace heddle::fix {

// The files that a repair may edit, joined into one text so that a name in one of them resolves in
// the others. A comment on a line of its own lies between two files.
class Program {
 public:
  // Each candidate that is tried holds a copy of the text.
  static constexpr size_t kMostBytes = 1 << 20;

  struct File {
    Path path;  // Absolute, with its links resolved.
    std::string bytes;
    syntax::Encoding encoding;
  };
  struct Place {
    size_t file = 0;
    int64_t line = 0;  // From 1.
  };

  // The kernel's own file comes last. Throws UsageError if it is too large; others are left out
  // then.
  Program(const std::vector<Path>& paths, syntax::Language language);

  const std::vector<File>& files() const { return files_; }
  syntax::Language language() const { return language_; }
  const std::string& text() const { return text_; }

  // These take the text, or an edited version of it.
  std::vector<std::string> Split(std::string_view text) const;
  Place Locate(std::string_view text, size_t offset) const;
  // The line of the text at which each file begins, from 0.
  std::vector<int64_t> FirstLines(std::string_view text) const;

 private:
  syntax::Language language_;
  std::string separator_;
  std::vector<File> files_;
  std::string text_;
};

// Whether a repair may edit `file`: it lies in the current folder, or in that of the kernel.
bool IsLocal(const Path& file, const Path& kernel);

// `kernel`, after the local ones of `headers` that it includes in quotes, directly or not.
std::vector<Path> WithLocalHeaders(const Path& kernel, const std::vector<Path>& headers);

// The kernel's own file in `text`, with each edited header in the place of its #include.
std::string InlineEditedHeaders(const Program& program, std::string_view text);

}  // namespace heddle::fix
