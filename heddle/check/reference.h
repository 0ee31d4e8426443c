#pragma once

#include "heddle/harness/options.h"
#include "heddle/ops/prototype.h"

namespace heddle::check {

// --reference, with its --arg and --out flags.
struct Reference {
  // Throws UsageError.
  static Reference Parse(const std::string& function, const std::vector<std::string>& arguments,
                         const std::vector<std::string>& outputs);

  harness::KernelFile file;
  std::vector<ops::Term>
      arguments;  // Tensors such as "x[tokens,64]:f16", and settings such as "eps=1e-5".
  std::vector<ops::Term> outputs;
};

}  // namespace heddle::check
