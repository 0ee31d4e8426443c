#pragma once

// A result's figures, each as a share of what its peers reach.

#include <functional>

#include "heddle/fabric/topology.h"

namespace heddle::fabric {

struct Reading {
  Place from;
  Place to;
  double value;  // A rate, or the inverse of a latency: more is better.
  int tier;
  bool crosses_racks;
  const Result* result;
};

// Paths that should be equally fast.
struct Tier {
  // Groups are sets of GPUs within a node that are faster among themselves.
  enum class Kind : uint8_t {
    kWithinNode,
    kBetweenNodes,
    kBetweenRacks,
    kWithinGroup,
    kBetweenNearGroups,
    kBetweenGroups
  };

  Kind kind;
  double level = 0;

  // "within a node".
  std::string name() const;
};

struct Readings {
  // Tiers follow nodes and racks, and within a node whatever groups the figures themselves show.
  Readings(const Result& result, const Topology& topology);

  // Tiers stay apart, so that results of different speeds can be judged together.
  void Append(const Readings& other);

  double Share(const Reading& reading) const { return reading.value / tiers[reading.tier].level; }

  // Sets each tier's level to a quantile of its `usable` readings, if it has any.
  void Level(double quantile, const std::function<bool(const Reading&)>& usable);

  // High enough to be a healthy figure even where most paths touch a slow part.
  static constexpr double kHealthyQuantile = 0.8;

  std::vector<Reading> all;
  std::vector<Tier> tiers;
  std::vector<std::vector<int>> groups;  // Of GPUs that are faster among themselves.
};

// The paths of a matrix of pairs that look slow, slowest first.
std::vector<Sample> Suspects(const Result& result, const Topology& topology);

}  // namespace heddle::fabric
