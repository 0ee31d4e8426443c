#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "heddle/compare/rounding.h"
#include "heddle/ops/problem.h"
#include "heddle/ops/prototype.h"
#include "heddle/ops/variant.h"

namespace heddle::ops {

// What operations write their error estimates with.
using compare::Estimate;
using compare::Product;
using compare::Rounding;
using compare::Square;
using compare::Stored;

// Inputs of the kind "large" are N(0, 1) draws times this. Many then pass 88, where exp overflows
// in f32, and f16 still holds their squares.
inline constexpr double kLargeInputs = 40;

// The mean of inputs of the kind "shifted", in standard deviations. Their type still holds their
// spread, and a variance that is taken as E[x^2] - mean^2 in that type has lost it.
inline double ShiftFor(const Problem& problem) {
  return problem.rounding().has_few_bits() ? 10 : 1000;
}

// For the name of a tensor, a size or a setting, the other names that people give it.
using Aliases = std::map<std::string, std::vector<std::string>>;

struct SizeSpec {
  std::string name;
  std::string axis;  // What reports call it: batch, token, head or dim.
  // Where a call does not pass it: the size that it equals, or else a constant (-1: none).
  std::string same_as;
  int64_t otherwise = -1;
  bool is_flag = false;  // 0 or 1.
  // For a size that is computed from others, and is named by this text. The sweep's table has a
  // column for it, which is ignored. If it is only the size's own name, MeasureSizes sets it.
  std::optional<Expression> formula;
  int64_t multiple = 1;  // What the formulas need of it.
  std::string label;     // What reports call it, in place of `axis`.
  // The value that it is known to have in use, if any, which is the largest tried.
  int64_t in_use = 0;
};

// A row of an operation's sweep.
struct SweepShape {
  enum class Use : uint8_t {
    kOnce,        // Normal inputs.
    kEveryInput,  // Every kind of input.
    kFillsGpu,    // On a GPU only, and repeated: races need many blocks.
    kLongSum,     // Slow, so only where sums could be kept in too few bits.
    kHuge,        // Over 2^31 elements, for --huge.
  };
  std::vector<int64_t> sizes;  // In the order of the sizes that are not flags.
  Use use = Use::kOnce;
};

// A real parameter that a call may pass.
struct Setting {
  std::string name;
  Cause cause = Cause::kWrongArgument;  // Of a kernel that uses another value.
  bool is_positive = true;
};

// A sum over `size`. Zeroing `role` at an index drops that term; without a role, Evaluate takes a
// mask of the terms as one more input.
struct Reduction {
  std::string size;
  std::string role;
};

struct OperationSpec {
  std::string name;
  Prototype usual_call;     // What --op stands for without --call.
  std::vector<Role> roles;  // With every optional one.
  std::vector<SizeSpec> sizes;
  std::vector<Setting> settings;
  // For the parameters of C functions: in lower case, and without underscores or a final "ptr".
  Aliases aliases;
  // For those of Python functions, exactly as written. A function may have parameters that heddle
  // does not pass, so only names that can mean nothing else belong here.
  Aliases keywords;
  // Names of the operation's own choosing, which ShapeInputs gets. The first is "normal".
  std::vector<std::string> input_kinds;
  // Rows differ in every size, so that a mixed-up stride shows. The first row's failure is the
  // one most often reported, so it should read well.
  std::vector<SweepShape> sweep;
  std::vector<Reduction> reductions;
  // The last mesh axis splits `model_size`, and the others `data_size`.
  std::string data_size;
  std::string model_size;
  // Whether the order in which a call names the sizes gives the tensors' layout.
  bool layout_follows_call = false;
  // Otherwise RunOwn is only the reference again, and a check of it would show nothing.
  bool has_own_kernel = true;
  // The sizes that may be a vocabulary, which is far larger than any width.
  std::vector<std::string> vocabularies;
  // What every report on it must say was not tried.
  std::vector<std::string> not_tried;

  // Null if there is none.
  const SizeSpec* FindSize(std::string_view size) const;
  // Whether `layout_follows_call` covers that tensor. It does not cover attention's bias and lse,
  // which kernels keep heads-first whatever the layout of q.
  bool LayoutFollowsCall(const Role& role) const {
    return layout_follows_call && role.dims.back() == roles[0].dims.back();
  }
};

// An operation has no result for these sizes or inputs, as when a user's reference raises.
class UndefinedError : public UsageError {
 public:
  using UsageError::UsageError;
};

// All that heddle knows about an operation. docs/architecture.md shows how to add one.
class Operation {
 public:
  virtual ~Operation() = default;

  const OperationSpec& spec() const { return spec_; }
  const SizeSpec* FindSize(std::string_view name) const { return spec_.FindSize(name); }

  // The problem's value of a real parameter, or else the default.
  double SettingOf(const Problem& problem, std::string_view name) const {
    return problem.Setting(name, DefaultSetting(name, problem.sizes));
  }

  // The usual call of a function that is known only by how many input tensors it requires.
  virtual Prototype CallWithInputs(int /*count*/) const { return spec_.usual_call; }

  // The roles of a call that passes the tensors `named`.
  virtual std::vector<Role> RolesFor(const std::set<std::string>& /*named*/) const {
    return spec_.roles;
  }

  // Sets the sizes that follow from the others by no known formula, such as the width of what a
  // user's convolution gives.
  virtual void MeasureSizes(Sizes& /*sizes*/) const {}

  // Why such sizes make no instance, or "".
  virtual std::string WhyInvalid(const Sizes& /*sizes*/) const { return {}; }

  // Moves sizes to near ones that make an instance, where it knows how.
  virtual void RoundToValid(Sizes& /*sizes*/) const {}

  // Whether a kind of input is only a guess at what the operation is defined on, so that a trial
  // counts only where the result is finite.
  virtual bool IsGuessed(std::string_view /*kind*/) const { return false; }

  // Whether a kind of input is left out for types of 16 bits.
  virtual bool NeedsManyBits(std::string_view /*kind*/) const { return false; }

  // The sizes that a mesh axis splits along with `size`.
  virtual std::vector<std::string> SplitWith(const std::string& size,
                                             const Sizes& /*sizes*/) const {
    return {size};
  }

  // The value of a real parameter that the problem leaves open.
  virtual double DefaultSetting(std::string_view /*name*/, const Sizes& /*sizes*/) const {
    return 0;
  }

  // Roughly, multiplications and additions.
  virtual double Work(const Sizes& sizes) const = 0;

  // Those in products of matrices that no kernel can do without, if that is known.
  virtual std::optional<double> Arithmetic(const Problem& /*problem*/) const { return 0; }

  // Turns N(0, 1) draws in f64 into inputs of that kind.
  virtual void ShapeInputs(const Problem& problem, std::string_view kind, Inputs& draws) const = 0;

  // Replaces the inputs that only the operation can make, such as a page table or a module's
  // weights. Throws UndefinedError if it has none of that kind.
  virtual void MakeOwnInputs(const Problem& /*problem*/, std::string_view /*kind*/,
                             uint64_t /*seed*/, Inputs& /*inputs*/) const {}

  // The body of a Python function that computes it in PyTorch, whose autograd gives the reference
  // for gradients. Its parameters are the input tensors, the flags and the settings, by name.
  virtual std::string TorchBody(const Problem& /*problem*/) const { return {}; }

  // The same as a user of PyTorch would write it for speed.
  virtual std::string FastTorchBody(const Problem& problem) const { return TorchBody(problem); }

  // The output in focus, from f64 inputs and in f64.
  virtual Tensor Evaluate(const Problem& problem, const Inputs& inputs) const = 0;

  // The same, with the error that `rounding` may put into each element. It is empty if there is no
  // such output, as for an input that gets no gradient.
  virtual Estimate Expect(const Problem& problem, const Inputs& inputs,
                          const Rounding& rounding) const = 0;

  // For a result that has narrowly failed: an estimate that takes longer and is less noisy, if the
  // first is made by sampling.
  virtual std::optional<Estimate> ExpectClosely(const Problem& /*problem*/,
                                                const Inputs& /*inputs*/,
                                                const Rounding& /*rounding*/) const {
    return {};
  }

  // heddle's own kernel, in the inputs' type.
  virtual Tensor RunOwn(const Problem& problem, const Inputs& inputs) const {
    return Evaluate(problem, inputs);
  }

  // Mistakes that are peculiar to this operation.
  virtual std::vector<Variant> Variants(const Problem& /*problem*/) const { return {}; }

  // Causes that show in how a kernel answers special inputs, whatever its exact values.
  virtual std::optional<Explanation> Probe(Experiments& /*experiments*/) const { return {}; }

 protected:
  explicit Operation(OperationSpec spec) : spec_(std::move(spec)) {}

 private:
  OperationSpec spec_;
};

// Of all the tensors together.
double CountElements(const std::vector<Role>& roles, const Sizes& sizes);

// "batch=2,seq=100,...", as --shape takes it. Sizes that merely follow another are left out.
std::string FormatSizes(const Operation& operation, const Sizes& sizes,
                        std::string_view separator = " ");

}  // namespace heddle::ops
