#pragma once

#include "heddle/diff/recordings/logs.h"

namespace heddle::diff {

// Gives the modules of pipeline stages and local experts the names that they have in the whole
// model. A stage that calls its first layer `layers.0` is found out by its starting weights.
void MatchNames(Logs& actual, Logs& expected);

}  // namespace heddle::diff
