#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "heddle/compare/rounding.h"

namespace heddle::ops {

// By name: batch, seq, causal and so on.
using Sizes = std::map<std::string, int64_t, std::less<>>;

// An operation's input tensors, in the order of its roles.
using Inputs = std::vector<Tensor>;

// A tensor that an operation reads or writes.
struct Role {
  std::string name;
  std::vector<std::string> dims;  // Names of sizes.
  DType dtype = DType::kF32;

  Shape ShapeAt(const Sizes& sizes) const;
  // -1 if no dim has that size.
  int DimOf(std::string_view size) const;
};

// One instance of an operation: everything but the inputs' values.
struct Problem {
  std::vector<Role> roles;  // The inputs, then the output.
  Sizes sizes;
  compare::Precision precision;
  UnaryOp activation = UnaryOp::kSilu;
  // Real parameters, such as attention's scale, where they are not the operation's default.
  std::map<std::string, double, std::less<>> settings;

  int64_t size(std::string_view name) const { return sizes.find(name)->second; }
  double Setting(std::string_view name, double otherwise) const;
  int input_count() const { return static_cast<int>(roles.size()) - 1; }
  const Role& output() const { return roles.back(); }
  Shape output_shape() const { return output().ShapeAt(sizes); }
  // -1 if there is no such role.
  int IndexOf(std::string_view role) const;
  // For the coarsest of its types.
  compare::Rounding rounding() const;
};

// Rounds f64 values to what `role` stores, and to tf32 where the problem says so.
Tensor RoundFor(const Problem& problem, const Role& role, const Tensor& values);

}  // namespace heddle::ops
