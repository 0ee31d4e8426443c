#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle::compare {

// The names that --axes gives to the dims of tensors. Throws UsageError unless they all differ.
std::vector<std::string> ParseAxes(std::string_view text);

// `given` if it has a name for each of `ndim` dims, and otherwise the usual names, which for three
// dims are batch, token and dim.
std::vector<std::string> AxesFor(size_t ndim, const std::vector<std::string>& given = {});

}  // namespace heddle::compare
