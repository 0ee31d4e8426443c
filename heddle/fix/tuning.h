#pragma once

#include "heddle/fix/source.h"

namespace heddle::fix {

// Whether the edits change the size of a tile, a count of splits or the like. A right kernel is
// right with any such value, and a faulty one often is with some: a larger tile moves the fault
// beyond the sizes that are tried, and a single split switches off the code that has it.
enum class Retuning : uint8_t {
  kNone,
  kPassesAnother,  // A launch gets another of the program's constants.
  kChanges,
  kSwitchesOff,  // It becomes 1, equal to another constant by name, or a multiple of a size.
};

Retuning RetuningOf(const Source& source, const syntax::Edits& edits);

}  // namespace heddle::fix
