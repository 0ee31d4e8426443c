#pragma once

#include <vector>

#include "heddle/check/call.h"

namespace heddle::check {

// The operation's own known-wrong variants, then those that fit any operation: swapped arguments,
// other layouts and strides, sums that lack terms or carry over. The likelier come first.
std::vector<Variant> Catalogue(const Call& call, const Problem& problem);

}  // namespace heddle::check
