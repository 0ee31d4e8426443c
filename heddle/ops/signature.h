#pragma once

#include <limits>
#include <string>
#include <vector>

#include "heddle/compare/tolerance.h"
#include "heddle/ops/operation.h"

namespace heddle::ops {

struct Argument {
  enum class Kind : uint8_t {
    kTensor,
    kSize,
    kSetting,
    kNull,
    kInteger,
    kReal,
    kExpression,
    kStride,
    kBuffer,  // Further memory, which is the kernel's own to use.
  };
  Kind kind = Kind::kInteger;
  std::string name;
  DType dtype = DType::kF32;  // Of a buffer, or of a setting or a real.
  int64_t integer = 0;
  double real = 0;

  std::vector<Expression> expressions;  // The expression, or the buffer's dims.
  std::vector<int> strided_roles;
  // A size that only expressions use. It comes last, for the sake of --grid, and a launcher does
  // not pass it on.
  bool is_hidden = false;

  bool is_real() const { return (kind == Kind::kSetting || kind == Kind::kReal) && IsFloat(dtype); }
  bool is_pointer() const {
    return kind == Kind::kTensor || kind == Kind::kBuffer || kind == Kind::kNull;
  }
  // Of a buffer.
  Shape ShapeAt(const Sizes& sizes) const;
};

// The values that a size may take.
struct SizeRule {
  bool passed = false;  // The kernel gets it as an argument.
  // Set by `=N`, or by --shape for a size that is not passed: what each rank's kernel was built
  // for.
  std::optional<int64_t> built_in;
  // Set by --shape for a size that is passed: the whole, before a mesh splits it.
  std::optional<int64_t> pinned;
  int64_t multiple = 1;
  int64_t cap = std::numeric_limits<int64_t>::max();

  bool is_free() const { return passed && !built_in && !pinned; }
  // The nearest value at or above `wanted` that the multiple allows, or the last under the cap.
  int64_t Nearest(int64_t wanted) const;
};

// What the user, or the kernel's own source, says about a kernel's arguments.
struct SignatureOptions {
  const Operation* operation = nullptr;  // By default the one whose tensors `call` names.
  std::optional<Prototype> call;         // By default the operation's usual one.
  std::vector<Term> shape;
  std::optional<compare::Precision> precision;  // By default f32.
  std::vector<DimOrder> layouts;
  UnaryOp activation = UnaryOp::kSilu;
  std::optional<compare::UserTolerance> tolerance;
};

// What a kernel computes, which arguments it takes, and which sizes those may have.
struct Signature {
  static constexpr size_t kMostArguments = 32;
  static constexpr size_t kMostReals = 8;

  const Operation* operation = nullptr;
  std::string symbol;
  std::vector<Argument> arguments;
  std::map<std::string, SizeRule, std::less<>> rules;  // For every size of the operation.
  Problem base;                                        // Without sizes.
  std::shared_ptr<const Inputs> given;                 // From --inputs.
  // For each role, its dims from outermost to innermost in the kernel's memory.
  std::vector<std::vector<int>> layouts;

  std::optional<compare::UserTolerance> tolerance;

  const SizeRule& rule(std::string_view size) const { return rules.find(size)->second; }

  // Whether `size` is set by others: by a formula, or as kv_seq is in a call that does not mention
  // it.
  bool Follows(const SizeSpec& size) const;
  // The size that it only ever equals, or else itself.
  const std::string& Leader(const std::string& size) const;

  bool has_strides() const;
  // The elements from one row of a role to the next. With `padded`, those that the call has a
  // stride for are wider than their rows.
  int64_t RowStride(int role, const Problem& problem, bool padded) const;

  // The problem at `sizes`, with the followers set.
  Problem At(Sizes sizes) const;

  // What is passed for an argument that is a real, or an integer.
  double RealValue(const Argument& argument, const Problem& problem) const;
  int64_t IntegerValue(const Argument& argument, const Problem& problem, bool padded = false) const;
};

// Throws UsageError, which names the word at fault.
Signature MakeSignature(const SignatureOptions& options);

}  // namespace heddle::ops
