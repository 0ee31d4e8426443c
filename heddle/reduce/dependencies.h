#pragma once

#include "heddle/core/path.h"

namespace heddle::reduce {

// Whether `source` imports or includes `file`, or names it in quotes, itself or through the files
// beside it. It judges by the text alone.
bool DependsOn(const Path& source, const Path& file);

}  // namespace heddle::reduce
