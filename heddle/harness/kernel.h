#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "heddle/core/path.h"
#include "heddle/ops/signature.h"

namespace heddle::harness {

// What is measured of a call. Only a PyTorch function's operations can be counted.
enum class Meter : uint8_t { kNone, kTime, kOperations };

struct Reading {
  double seconds = 0;
  double left_running = 0;  // The seconds for which other streams went on after the call's end.
  double operations = 0;    // Multiplications and additions in products of matrices.
  bool was_interpreted = false;
};

// How a kernel's buffers are filled and fenced for one run. The defaults make every slip visible.
struct BufferSetup {
  // What `out` holds on entry; otherwise a NaN that marks it as unwritten.
  std::optional<double> prefill;
  // A bit for each input that has zeros around it rather than NaN.
  uint32_t zero_fences = 0;
  // On the CPU, each tensor ends at a page that cannot be read, which catches even reads whose
  // value is thrown away.
  bool guard_pages = false;
  // For a kernel that is told its inputs' strides: they may be a transposed or a sliced view.
  enum class View : uint8_t { kContiguous, kTransposed, kSliced };
  View view = View::kContiguous;
  // Other streams and threads are held back, and the results are taken as the kernel returns.
  bool delays_side_work = false;
  Meter meter = Meter::kNone;

  bool operator==(const BufferSetup&) const = default;
};

std::string_view Name(BufferSetup::View view);

// Memory that a kernel touched and should not have. Positions count elements from the tensor's
// start, so they are negative before it.
struct OutOfBoundsAccess {
  std::string role;
  int64_t first = 0;
  int64_t last = 0;
  int64_t tensor_size = 0;
  bool is_write = true;
  bool may_change = false;  // Then a place inside it lies between two rows.

  // "wrote 96 elements past the end of out".
  std::string Describe() const;
};

struct Outcome {
  // A kernel that refuses says that it does not take such inputs, which is no fault.
  enum class End : uint8_t { kReturned, kCrashed, kHung, kRefused };
  End end = End::kReturned;
  std::string message;  // How it ended, or a launch that CUDA refused.
  // In the operation's own layout, on the rank's GPU. One that the kernel does not give is empty.
  std::vector<Tensor> outputs;
  std::vector<OutOfBoundsAccess> out_of_bounds;
  bool is_address_sanitizer_report = false;  // AddressSanitizer has ended it.
  bool has_stray_load = false;               // Only a watched Python kernel tells.
  Reading reading;
};

// What a kernel says about itself. The judge goes by this, and never by the kernel's language.
struct Abilities {
  bool has_fences = false;   // It runs among fenced buffers, so BufferSetup has an effect.
  bool takes_views = false;  // It is told its inputs' strides.
  bool runs_in_parallel = true;
  bool can_use_gpu = false;
  bool can_be_sanitized = false;
  bool can_delay_side_work = false;
  bool is_interpreted = false;  // Triton's interpreter may run it.
  bool takes_weights = true;  // Otherwise it is a module that keeps the weights it was built with.
  bool has_autograd = false;  // Its results may have gradients.
  // For a function that takes its arguments by name: those names, as the operations spell them,
  // and how many tensors it requires.
  std::optional<std::set<std::string>> parameters;
  int required_inputs = 0;
};

// The tools of compute-sanitizer.
enum class SanitizerTool : uint8_t { kMemcheck, kRacecheck };

std::string_view ToolName(SanitizerTool tool);

// A file that --save has written, and where a tensor lies in it.
struct SavedTensor {
  std::string name;
  std::string file;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// A stand-alone program that runs the kernel on saved tensors.
struct Reproducer {
  std::string file_name;
  std::string text;
};

// The thing under test.
class Kernel {
 public:
  virtual ~Kernel() = default;

  const Abilities& abilities() const { return abilities_; }

  // Blocks until it has ended. The inputs are on one logical GPU, in the operation's own layout.
  virtual Outcome Run(const ops::Problem& problem, const ops::Inputs& inputs,
                      const BufferSetup& buffers) = 0;

  // What compute-sanitizer prints about one run. Nothing if it cannot be used. Several threads
  // may call this at once.
  virtual std::optional<std::string> Sanitize(SanitizerTool /*tool*/,
                                              const ops::Problem& /*problem*/,
                                              const ops::Inputs& /*inputs*/) {
    return {};
  }

  // `saved` has the inputs under their roles' names, and the tensors "expected" and "tolerance".
  virtual std::optional<Reproducer> WriteReproducer(
      const ops::Problem& /*problem*/, const std::vector<SavedTensor>& /*saved*/) const {
    return {};
  }

  // Later runs follow another signature on the same device, which must outlive them.
  virtual void Rebind(const ops::Signature& /*signature*/) {}

  // The sources and headers that it was compiled from.
  virtual std::vector<Path> sources() const { return {}; }
  // The most arrays that one run has returned.
  virtual int results_seen() const { return 1; }

 protected:
  Abilities abilities_;
};

// Stands for a kernel that ran elsewhere, and gave `out` for these inputs.
std::unique_ptr<Kernel> NewRecordedKernel(Tensor out, std::shared_ptr<const ops::Inputs> inputs);

// heddle's own, which runs in this process on each rank's stream.
std::unique_ptr<Kernel> NewOwnKernel(const ops::Signature& signature);

}  // namespace heddle::harness
