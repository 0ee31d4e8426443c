#include "heddle/harness/options.h"

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/ops/prototype.h"

namespace heddle::harness {

KernelFile KernelFile::Parse(const std::string& text) {
  constexpr std::string_view kBeforeFunction = ".py:";
  if (const size_t found = text.rfind(kBeforeFunction); found != std::string::npos) {
    const size_t start = found + kBeforeFunction.size();
    return {Kind::kPython, text.substr(0, start - 1), text.substr(start)};
  }
  const Path path = text;
  const std::vector<std::string_view> sides = Split(text, ":");
  const auto is_dotted_name = [](std::string_view name) {
    return std::ranges::all_of(Split(name, "."), ops::IsIdentifier);
  };
  const std::string extension = path.extension();
  const bool names_file = extension == ".c" || extension == ".cc" || extension == ".cpp" ||
                          extension == ".cu" || extension == ".so";
  if (sides.size() == 2 && !names_file && is_dotted_name(sides[0]) && is_dotted_name(sides[1]))
    return {Kind::kPython, sides[0], std::string(sides[1])};
  if (path.extension() == ".py") return {Kind::kPython, path};
  if (path.extension() == ".so" || Contains(path.filename().string(), ".so."))
    return {Kind::kSharedLibrary, path};
  return {Kind::kSource, path};
}

std::string KernelFile::ToString() const {
  return function.empty() ? path.string() : path.string() + ":" + function;
}

}  // namespace heddle::harness
