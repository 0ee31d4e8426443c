// Public.
#pragma once

#include <filesystem>

namespace heddle {

using Path = std::filesystem::path;

}  // namespace heddle
