#pragma once

#include "heddle/diff/recordings/logs.h"

namespace heddle::diff {

// Numbers the calls of two runs alike. Micro-batches that together hold the samples of one pass in
// the other run get its numbers, so that their tensors become pieces of one moment. So do the
// stages of a pipeline, whose own inputs and results are dropped where the whole model has none.
void PairCalls(Logs& actual, Logs& expected);

}  // namespace heddle::diff
