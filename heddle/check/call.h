#pragma once

#include <limits>
#include <string>
#include <vector>

#include "heddle/check/operation.h"
#include "heddle/check/options.h"

namespace heddle::check {

struct Argument {
  enum class Kind : uint8_t { kTensor, kSize, kSetting, kStream, kInteger, kReal };
  Kind kind = Kind::kInteger;
  std::string name;
  DType dtype = DType::kF32;  // Of a real: f32 or f64.
  int64_t integer = 0;
  double real = 0;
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

// How to call a kernel: --op, --call, --shape, --dtype and --layout, read together.
struct Call {
  static constexpr size_t kMostArguments = 24;
  static constexpr size_t kMostReals = 8;

  const Operation* operation = nullptr;
  std::string symbol;
  // The function is __global__ or has a C++ name, and so is called through one of heddle's.
  bool needs_launcher = false;
  std::vector<Argument> arguments;
  std::map<std::string, SizeRule, std::less<>> rules;  // For every size of the operation.
  Problem base;                                        // Without sizes.
  std::shared_ptr<const Inputs> given;                 // From --inputs.
  // For each role, its dims from outermost to innermost in the kernel's memory.
  std::vector<std::vector<int>> layouts;

  // The user's own, absolute and relative, in place of the one that follows the data.
  std::optional<std::pair<double, double>> tolerance;

  const SizeRule& rule(std::string_view size) const { return rules.find(size)->second; }

  // Whether `size` only ever equals another, as kv_seq does in a call that does not mention it.
  bool Follows(const SizeSpec& size) const;

  // The problem at `sizes`, with the followers set.
  Problem At(Sizes sizes) const;
};

// Throws UsageError, which names the word at fault.
Call ParseCall(const CheckOptions& options, const Operation* own = nullptr);

}  // namespace heddle::check
