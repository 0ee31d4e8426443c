#pragma once

// Published figures, in GB/s. docs/fabric.md gives their sources.

#include <optional>

#include "heddle/fabric/report.h"

namespace heddle::fabric {

struct PortRates {
  double one_way;
  double both_ways;  // Added.
  double shared;     // Of several peers together, into one GPU or out of it.
};

bool IsGb200(const std::string& model);

PortRates Gb200Rates(bool by_copy_engine, bool read);

// What a path of this result reaches between healthy GPUs of this model.
std::optional<double> KnownRate(const std::string& model, size_t gpus_in_node,
                                const Result& result);

std::optional<int> LinksOf(const std::string& model);

}  // namespace heddle::fabric
