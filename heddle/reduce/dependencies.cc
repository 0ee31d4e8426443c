#include "heddle/reduce/dependencies.h"

#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "heddle/core/files.h"
#include "heddle/core/text.h"

namespace heddle::reduce {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kLargestNeighbour = 1 << 20;

bool Names(std::string_view text, const Path& file) {
  const std::string name = file.filename();
  const std::string module = file.stem();
  const auto has = [](const std::vector<std::string_view>& words, std::string_view word) {
    return std::find(words.begin(), words.end(), word) != words.end();
  };
  if (!Contains(text, module)) return false;
  const std::vector<std::string_view> lines = Split(text, "\n");
  return std::any_of(lines.begin(), lines.end(), [&](std::string_view line) {
    line = Trim(line);
    if (file.extension() == ".py" && (line.starts_with("import ") || line.starts_with("from ")))
      return has(Split(line, " .,;()"), module);
    return line != name && has(Split(line, "\"'<>/"), name);
  });
}

}  // namespace

bool DependsOn(const Path& source, const Path& file) {
  std::error_code ignored;
  std::vector<Path> neighbours;
  for (const auto& entry : fs::directory_iterator(fs::absolute(source).parent_path(), ignored)) {
    if (entry.is_regular_file(ignored) && entry.file_size(ignored) <= kLargestNeighbour &&
        access(entry.path().c_str(), R_OK) == 0)
      neighbours.push_back(entry.path());
  }
  for (std::vector<Path> waiting{source}; !waiting.empty();) {
    const std::string text = ReadFile(waiting.back());
    waiting.pop_back();
    if (Names(text, file)) return true;
    std::erase_if(neighbours, [&](const Path& neighbour) {
      const bool is_named = Names(text, neighbour);
      if (is_named) waiting.push_back(neighbour);
      return is_named;
    });
  }
  return false;
}

}  // namespace heddle::reduce
