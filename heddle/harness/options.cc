#include "heddle/harness/options.h"

#include "heddle/core/text.h"

namespace heddle::harness {

KernelFile KernelFile::Parse(const std::string& text) {
  constexpr std::string_view kBeforeFunction = ".py:";
  if (const size_t found = text.rfind(kBeforeFunction); found != std::string::npos) {
    const size_t start = found + kBeforeFunction.size();
    return {Kind::kPython, text.substr(0, start - 1), text.substr(start)};
  }
  const Path path = text;
  if (path.extension() == ".py") return {Kind::kPython, path};
  if (path.extension() == ".so" || Contains(path.filename().string(), ".so."))
    return {Kind::kSharedLibrary, path};
  return {Kind::kSource, path};
}

std::string KernelFile::ToString() const {
  return function.empty() ? path.string() : path.string() + ":" + function;
}

}  // namespace heddle::harness
