// Public.
#pragma once

#include <filesystem>

namespace heddle {

using Path = std::filesystem::path;

// Internal. The files that one run of a command reads and writes.
class RunFiles;

}  // namespace heddle
