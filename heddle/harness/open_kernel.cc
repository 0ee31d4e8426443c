#include "heddle/harness/open_kernel.h"

#include "heddle/harness/native_kernel.h"
#include "heddle/harness/python_kernel.h"

namespace heddle::harness {

std::unique_ptr<WorkerKernel> OpenKernel(const KernelFile& file, const WorkerOptions& options,
                                         Progress& progress) {
  if (file.kind == KernelFile::Kind::kPython)
    return std::make_unique<PythonKernel>(file, options, progress);
  return std::make_unique<NativeKernel>(file, options, progress);
}

}  // namespace heddle::harness
