#pragma once

#include <functional>
#include <memory>
#include <span>

#include "heddle/check/checker.h"
#include "heddle/fix/example.h"
#include "heddle/fix/program.h"
#include "heddle/fix/source.h"
#include "heddle/pyhost/host.h"

namespace heddle::fix {

// Makes edited versions of a program run. It is all that the search knows of a language, beside
// the templates. Whatever it starts is confined.
class Loader {
 public:
  using Visit = std::function<void(size_t index, harness::WorkerKernel& kernel)>;

  virtual ~Loader() = default;

  virtual const Program& program() const = 0;
  // The functions that the check calls.
  virtual NameSet entries() const = 0;
  // How many candidates are worth loading together at first.
  virtual size_t batch() const = 0;
  // And afterwards, once it is known how long that takes.
  virtual size_t later_batch() const { return batch(); }
  // The time that a right kernel may need for the example, however quick the original is.
  virtual double SecondsFor(const Example& example) const = 0;
  // How many times that the unedited text gets.
  virtual double patience() const { return Example::kPatience; }
  virtual bool is_interpreted() const { return false; }
  // Whether LinesRun tells of GPU kernels too. Those that Triton compiles cannot be followed.
  virtual bool sees_kernels() const { return true; }

  // Visits `source` with each of the edits applied, in any order and from several threads, in
  // workers that run one candidate after another. It leaves out those that do not compile, and
  // those that are left at the deadline. A visit may be repeated in a new worker.
  virtual void ForEach(const Source& source, std::span<const syntax::Edits> edits,
                       Deadline deadline, const Visit& visit) = 0;

  // Compiles what ForEach will be asked for, if the language is compiled.
  virtual void CompileAhead(const Source& /*source*/, std::span<const syntax::Edits> /*edits*/,
                            Deadline /*deadline*/) {}

  // For when the unedited text does not behave as it did in the check. Returns whether ForEach
  // has a slower way left, which it then takes.
  virtual bool TryAnotherWay() { return false; }

  // The text by itself, as its user would build it. Throws UsageError.
  virtual std::unique_ptr<harness::WorkerKernel> Open(const std::string& text) = 0;
  // The same under AddressSanitizer, or null.
  virtual std::unique_ptr<harness::WorkerKernel> OpenSanitized(const std::string& /*text*/) {
    return nullptr;
  }

  // The lines that run in any of the examples, or none if that cannot be told. It may be called
  // while a kernel from Open is in use.
  virtual std::set<int64_t> LinesRun(const Source& source,
                                     std::span<const Example* const> examples) = 0;

  // Adds the values that a run of `text` gives to names which `trace` lacks, and returns the lines
  // that it executes. Only Python tells either.
  virtual std::set<int64_t> Observe(const std::string& /*text*/, const Example& /*example*/,
                                    Trace& /*trace*/) {
    return {};
  }
};

std::unique_ptr<Loader> NewNativeLoader(const check::Checker& checker,
                                        const check::Verdict& verdict,
                                        const harness::WorkerOptions& confined, Progress& progress);

// The fork server of the first way that NewPythonLoader tries. It imports while the check runs.
std::shared_ptr<pyhost::Host> StartHostForCandidates(const harness::KernelFile& kernel,
                                                     harness::WorkerOptions confined);

// The program is made of the local files that the `failing` examples execute.
std::unique_ptr<Loader> NewPythonLoader(const check::Checker& checker,
                                        const check::Verdict& verdict,
                                        const harness::WorkerOptions& confined,
                                        std::shared_ptr<pyhost::Host> host,
                                        std::span<const Example> failing, Progress& progress);

// Calls `body(lane, index)` for the indices below `count` until the deadline. A lane takes one at
// a time. Its thread lives on, as a worker that it starts would end with it.
void ForEachOnLanes(size_t lanes, size_t count, Deadline deadline,
                    const std::function<void(size_t lane, size_t index)>& body);

}  // namespace heddle::fix
