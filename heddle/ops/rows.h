#pragma once

#include <vector>

#include "heddle/ops/operation.h"

namespace heddle::ops {

// The shapes, as rows and columns, for an operation that treats each row by itself.
inline std::vector<SweepShape> SweepOfRows(int64_t longest_row) {
  using Use = SweepShape::Use;
  return {{{100, 300}},
          {{21, 47}, Use::kEveryInput},
          {{1, 1}},
          {{2, 7}},
          {{33, 31}},
          {{17, 64}},
          {{128, 65}},
          {{257, 33}},
          {{5, 1031}, Use::kEveryInput},
          {{3, 4099}},
          {{2, longest_row}, Use::kLongSum},
          {{8192, 1000}, Use::kFillsGpu},
          {{2100000, 1024}, Use::kHuge}};
}

}  // namespace heddle::ops
