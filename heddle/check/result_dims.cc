#include "heddle/check/result_dims.h"

#include <fmt/format.h>

namespace heddle::check {

std::optional<ops::Expression> FitFormula(std::span<const ops::Sizes> probes,
                                          std::span<const int64_t> lengths,
                                          const std::vector<ops::Expression>& known,
                                          const std::vector<std::string>& names) {
  std::vector<ops::Expression> candidates = known;
  const auto add = [&](const std::string& text) {
    candidates.push_back(ops::Expression::Parse(text));
  };
  add(std::to_string(lengths[0]));
  // Constants are taken from the first probe, and the others test them.
  std::vector<std::string> bases = names;
  for (size_t i = 0; i < names.size(); ++i) {
    for (size_t j = 0; j < names.size(); ++j) {
      if (i <= j) bases.push_back(names[i] + "*" + names[j]);
      if (i < j) bases.push_back("(" + names[i] + "+" + names[j] + ")");
      if (i != j) bases.push_back("(" + names[i] + "-" + names[j] + ")");
      if (i != j) bases.push_back(names[i] + "/" + names[j]);
      for (size_t k = j + 1; k < names.size() && i < j; ++k)
        bases.push_back(names[i] + "*" + names[j] + "*" + names[k]);
    }
  }
  for (const std::string& base : bases) {
    const int64_t value = ops::Expression::Parse(base).Evaluate(probes[0]);
    add(base);
    if (value < 1) continue;
    if (lengths[0] % value == 0) add(fmt::format("{}*{}", lengths[0] / value, base));
    if (value % lengths[0] == 0) add(fmt::format("{}/{}", base, value / lengths[0]));
    add(fmt::format("{}{:+}", base, lengths[0] - value));
  }
  for (const ops::Expression& candidate : candidates) {
    size_t fitting = 0;
    while (fitting < probes.size() && candidate.Evaluate(probes[fitting]) == lengths[fitting])
      ++fitting;
    if (fitting == probes.size()) return candidate;
  }
  return std::nullopt;
}

}  // namespace heddle::check
