#pragma once

// For tests that run the heddle program and read its JSON.

#include <nlohmann/json.hpp>

#include "heddle/testing/testing.h"

namespace heddle::testing {

struct JsonRun {
  int status;
  std::string text;
  nlohmann::json json;  // Null if the program wrote none.
};

JsonRun RunForJson(std::vector<std::string> arguments, const Path& folder = {});

std::vector<nlohmann::json> ReadJsonLines(const Path& path);

// A copy of `source` in `folder`, with each first text replaced by its second. A test failure if
// one does not occur.
using Replacements = std::vector<std::pair<std::string, std::string>>;
Path Mutate(const Path& source, const Replacements& replacements, const ScratchFolder& folder);

}  // namespace heddle::testing
