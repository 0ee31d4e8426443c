#include "heddle/compare/axes.h"

#include <fmt/format.h>

#include <set>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::compare {

using Names = std::vector<std::string>;

Names ParseAxes(std::string_view text) {
  Names axes;
  if (text.empty()) return axes;
  for (const std::string_view name : Split(text, ",")) axes.emplace_back(Trim(name));
  const std::set<std::string> distinct(axes.begin(), axes.end());
  if (distinct.size() != axes.size() || distinct.contains("") || distinct.contains("rank"))
    throw UsageError("--axes needs different names, and 'rank' is taken");
  return axes;
}

Names AxesFor(size_t ndim, const Names& given) {
  if (given.size() == ndim) return given;
  const std::vector<Names> usual{
      {}, {"dim"}, {"token", "dim"}, {"batch", "token", "dim"}, {"batch", "token", "head", "dim"}};
  if (ndim < usual.size()) return usual[ndim];
  Names axes;
  while (axes.size() < ndim) axes.push_back(fmt::format("axis{}", axes.size()));
  return axes;
}

}  // namespace heddle::compare
