#pragma once

#include <vector>

#include "heddle/ops/signature.h"

namespace heddle::check {

// The operation's own known-wrong variants, then those that fit any operation: swapped arguments,
// other layouts and strides, sums that lack terms or carry over. The likelier come first.
std::vector<ops::Variant> Catalogue(const ops::Signature& signature, const ops::Problem& problem);

}  // namespace heddle::check
