#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "heddle/core/files.h"

namespace heddle::fix {

// Relative to the current folder, or for a file outside that its name alone.
std::string NameInPatch(const Path& file);

// A unified diff with three lines of context, which `git apply` takes in the current folder.
// Empty if nothing differs.
std::string UnifiedDiff(const Path& file, std::string_view before, std::string_view after);

// `later` without the change from `before` to `after`. Nothing if that part has changed again.
std::optional<std::string> Revert(std::string_view before, std::string_view after,
                                  std::string later);

}  // namespace heddle::fix
