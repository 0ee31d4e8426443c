#include "heddle/compare/region.h"

namespace heddle {

Ranges Region::Along(std::string_view axis) const {
  for (const BadAxis& candidate : axes) {
    if (candidate.name == axis) return candidate.ranges;
  }
  return {};
}

}  // namespace heddle
