#pragma once

#include <memory>
#include <string>
#include <vector>

#include "heddle/check/call.h"

namespace heddle::check {

// What surrounds a kernel's tensors during a call. The defaults make every slip visible.
struct Surroundings {
  // What `out` holds on entry; otherwise a NaN that marks it as unwritten.
  std::optional<double> prefill;
  // A bit for each input that has zeros around it rather than NaN.
  uint32_t zero_fences = 0;
  // On the CPU, each tensor ends at a page that cannot be read, which catches even reads whose
  // value is thrown away.
  bool tight = false;
  // For a kernel that is told its inputs' strides: they may be a transposed or a sliced view.
  enum class View : uint8_t { kContiguous, kTransposed, kSliced };
  View view = View::kContiguous;

  bool operator==(const Surroundings&) const = default;
};

// Memory that a kernel touched and should not have. Positions count elements from the tensor's
// start, so they are negative before it.
struct Trespass {
  std::string role;
  int64_t first = 0;
  int64_t last = 0;
  int64_t tensor_size = 0;
  bool is_write = true;

  // "wrote 96 elements past the end of out".
  std::string Describe() const;
};

struct Outcome {
  // A kernel that refuses says that it does not take such inputs, which is no fault.
  enum class End : uint8_t { kReturned, kCrashed, kHung, kRefused };
  End end = End::kReturned;
  std::string message;  // How it ended, or a launch that CUDA refused.
  Tensor out;           // In the operation's own layout, on the rank's GPU.
  std::vector<Trespass> trespasses;
};

// The bits that each 16-bit word of an unwritten output holds: a NaN that arithmetic never keeps.
constexpr uint16_t UnwrittenWord(DType dtype) { return dtype == DType::kF64 ? 0x7ff5 : 0x7fa5; }

// The thing under test.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Blocks until it has ended. The inputs are on one logical GPU, in the operation's own layout.
  virtual Outcome Run(const Problem& problem, const Inputs& inputs,
                      const Surroundings& surroundings) = 0;

  // Whether it may use several threads.
  virtual bool runs_in_parallel() const { return true; }

  // What a tool of compute-sanitizer prints about one call. Nothing if it cannot be used.
  virtual std::optional<std::string> Sanitize(const std::string& /*tool*/,
                                              const Problem& /*problem*/,
                                              const Inputs& /*inputs*/) {
    return {};
  }
};

// heddle's own, which runs in this process on each rank's stream.
std::unique_ptr<Kernel> NewOwnKernel(const Call& call);

}  // namespace heddle::check
