#pragma once

#include <memory>
#include <variant>

#include "heddle/harness/options.h"
#include "heddle/ops/operation.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// --reference, with its --arg flags.
struct Reference {
  // "x[tokens,64]:f16", or without dims "eps=1e-5".
  struct Parameter {
    ops::Term term;
    std::vector<std::variant<std::string, int64_t>> dims;
  };

  // Throws UsageError.
  static Reference Parse(const std::string& function, const std::vector<std::string>& arguments);

  harness::KernelFile file;
  std::vector<Parameter> parameters;
};

struct LoadedReference {
  std::unique_ptr<ops::Operation> operation;  // It gives the result that the worker's options name.
  int results = 1;
};

// `precision` is the kernel's. Throws UsageError.
LoadedReference LoadReference(const Reference& reference, const harness::WorkerOptions& worker,
                              const std::optional<compare::Precision>& precision, Device& device,
                              Progress& progress);

}  // namespace heddle::check
