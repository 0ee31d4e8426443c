#pragma once

#include "heddle/check/investigation.h"

namespace heddle::check {

// What `check` was asked about, with every default resolved and the kernel compiled and loaded.
class Subject {
 public:
  Subject(const CheckOptions& asked, Progress& progress);
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  Verdict Judge();

  const CheckOptions& options() const { return options_; }
  const Call& call() const { return call_; }
  Device& device() const { return *device_; }
  Kernel& kernel() const { return *kernel_; }
  // How many results the reference gives. A Subject judges the one that its options name.
  int results() const { return results_; }
  // The sources and headers that the kernel was compiled from.
  const std::vector<Path>& sources() const { return sources_; }

 private:
  void LoadPython();
  CheckOptions options_;
  Device* device_ = nullptr;
  std::unique_ptr<Operation> reference_;
  Call call_;
  Progress& progress_;
  std::string kernel_name_;
  std::string doubt_about_call_;
  int results_ = 1;
  std::vector<Path> sources_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace heddle::check
