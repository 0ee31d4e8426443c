#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "heddle/compare/rounding.h"
#include "heddle/ops/expression.h"

namespace heddle::ops {

// An operation's input tensors, in the order of its roles.
using Inputs = std::vector<Tensor>;

// The values of an index: "0..v-1|-100" is a span, with both ends included, and a single value.
struct IndexRange {
  Expression lowest;
  Expression highest;
  std::vector<Expression> extras;

  bool operator==(const IndexRange&) const = default;
};

// What a kernel does with a tensor.
enum class Access : uint8_t {
  kIn,
  kInOut,      // It holds a result after the run.
  kScratch,    // The kernel may change it, and it is not compared.
  kCotangent,  // The gradient that a backward pass is given for the result at `position`.
  kParameter,  // Of a module, which both the kernel and the reference are given.
  // The outputs, which are compared.
  kResult,
  kLeft,      // What the input `of` holds after the run.
  kGradient,  // Of the input `of`.
};

// A tensor that an operation reads or writes.
struct Role {
  std::string name;
  std::vector<std::string> dims;  // Names of sizes.
  DType dtype = DType::kF32;
  Access access = Access::kIn;
  // For an output of a signature, the input whose buffer it lies in, if any.
  std::string shares;
  std::string of;
  int position = 0;
  // In an operation's spec, the type where it does not follow --dtype, and whether it is at least
  // f32.
  std::optional<DType> own_dtype;
  bool is_wide = false;
  std::optional<IndexRange> range;
  bool is_masked = false;  // Some of its values are minus infinity.

  bool is_output() const { return access >= Access::kResult; }
  // Whether any value may stand in it, so that experiments can change it.
  bool is_real() const { return IsFloat(dtype) && !range; }
  // Whether its values mean something, so that no experiment may change them.
  bool is_index() const { return range || (own_dtype && !IsFloat(*own_dtype)); }
  // What reports call it: "out", the name of an inout argument, or "grad of x".
  std::string Label() const;

  Shape ShapeAt(const Sizes& sizes) const;
  // -1 if no dim has that size.
  int DimOf(std::string_view size) const;
};

// One instance of an operation: everything but the inputs' values.
struct Problem {
  std::vector<Role> roles;  // The inputs, then the outputs.
  int output_count = 1;
  int focus = 0;  // The output that is being judged, or whose fault is being looked into.
  Sizes sizes;
  compare::Precision precision;
  UnaryOp activation = UnaryOp::kSilu;
  // Real parameters, such as attention's scale, where they are not the operation's default.
  std::map<std::string, double, std::less<>> settings;

  int64_t size(std::string_view name) const { return sizes.find(name)->second; }
  double Setting(std::string_view name, double otherwise) const;
  int input_count() const { return static_cast<int>(roles.size()) - output_count; }
  int output_index() const { return input_count() + focus; }
  const Role& output() const { return roles[output_index()]; }
  Shape output_shape() const { return output().ShapeAt(sizes); }
  // -1 if there is no such role.
  int IndexOf(std::string_view role) const;
  // For the coarsest of its types.
  compare::Rounding rounding() const;
  // The same, for a kernel that may use that device's tensor cores.
  compare::Rounding RoundingOn(DeviceKind device) const;
};

// Rounds f64 values to what `role` stores, and to tf32 where the problem says so.
Tensor RoundFor(const Problem& problem, const Role& role, const Tensor& values);

}  // namespace heddle::ops
