#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "heddle/core/files.h"

namespace heddle::fix {

// A unified diff with three lines of context, which `git apply` takes in the current folder. For a
// file outside that folder it names the file alone. Empty if nothing differs.
std::string UnifiedDiff(const Path& file, std::string_view before, std::string_view after);

// `later` without the change from `before` to `after`. Nothing if that part has changed again.
std::optional<std::string> Revert(std::string_view before, std::string_view after,
                                  std::string later);

}  // namespace heddle::fix
