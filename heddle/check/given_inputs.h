#pragma once

// The tensors of --inputs, which lie in the kernel's own layout.

#include "heddle/check/request.h"

namespace heddle::check {

// Reads them, and pins the signature's sizes to theirs. Returns the file's `out`, if it has one, in
// the operation's layout.
std::optional<Tensor> AdoptInputs(const Request& request, ops::Signature& signature);

// The type of the file's first input. Nothing if it lacks that.
std::optional<compare::Precision> PrecisionOfInputs(const Request& request);

}  // namespace heddle::check
