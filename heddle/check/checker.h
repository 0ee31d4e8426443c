#pragma once

#include "heddle/check/findings.h"
#include "heddle/check/reference_operation.h"
#include "heddle/check/request.h"

namespace heddle::check {

// One check, with every default resolved and the kernel compiled and loaded.
class Checker {
 public:
  Checker(Request request, Progress& progress);
  Checker(const Checker&) = delete;
  Checker& operator=(const Checker&) = delete;

  Verdict Judge() { return Judge(*kernel_, request_, progress_); }
  // Of another version of the kernel, which is bound to the same signature and device.
  Verdict JudgeOther(harness::Kernel& kernel, uint64_t seed);

  // Adds to a verdict of Judge that has passed: the times, or a fault in a timed call.
  void Time(Verdict& verdict);

  // With what the kernel's own code has told about its call.
  const Request& request() const { return request_; }
  const ops::Signature& signature() const { return signature_; }
  Device& device() const { return *device_; }
  harness::Kernel& kernel() const { return *kernel_; }

 private:
  // That of --reference or --problem, if any.
  void LoadUsersReference(const harness::Abilities& kernel);
  void SetUpUsersKernel();
  void SetUpWithoutKernel();
  Verdict Judge(harness::Kernel& kernel, const Request& request, Progress& progress);
  // Adds to a verdict that has passed.
  void JudgeGradients(harness::Kernel& kernel, const Request& request, Progress& progress,
                      Verdict& verdict);
  // Returns the output that --inputs holds, if any.
  std::optional<Tensor> ResolveSignature();

  Request request_;
  Progress& progress_;
  Device* device_ = nullptr;
  std::unique_ptr<ReferenceOperation> reference_;
  std::unique_ptr<ops::Operation> backward_;
  ops::Signature signature_;
  ops::Signature backward_signature_;
  bool has_gradients_ = false;
  std::string kernel_name_;
  std::string doubt_about_call_;
  std::unique_ptr<harness::Kernel> kernel_;
};

}  // namespace heddle::check
