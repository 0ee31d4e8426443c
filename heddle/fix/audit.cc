#include "heddle/fix/audit.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "heddle/check/diagnosis/rules.h"
#include "heddle/check/investigation.h"
#include "heddle/check/sweep.h"
#include "heddle/core/text.h"
#include "heddle/fix/constants.h"
#include "heddle/fix/reach.h"
#include "heddle/harness/compile.h"
#include "heddle/harness/native_kernel.h"

namespace heddle::fix {
namespace {

// While one size goes to a constant this large, the others must be 1 for the run to stay quick.
constexpr int64_t kLargeConstant = 512;
// Of the constants that a patch does not touch, the largest are probed, with a share of the work.
constexpr size_t kMostOtherConstants = 16;
constexpr double kShareForOtherConstants = 0.1;
// In units of Operation::Work: a few seconds.
constexpr double kMostWorkOnCpu = 2e9;
constexpr double kMostWorkOnGpu = 1e12;
// Unoptimised and instrumented, a kernel is far slower than the usual deadline allows for.
constexpr double kSanitizedSeconds = 30;

ops::Signature Unpinned(ops::Signature signature) {
  signature.given.reset();
  for (auto& [name, rule] : signature.rules) rule.pinned.reset();
  return signature;
}

bool IsPlain(const check::Trial& trial) { return trial.inputs == "normal" && trial.repeats == 1; }

std::vector<check::Trial> TrialsOf(const ops::Signature& signature, const check::Checker& checker) {
  return check::PlanSweep(signature, checker.kernel().abilities(), checker.request(),
                          MeshShape({1}), checker.device())
      .trials;
}

std::string ShapeOf(const ops::Signature& signature, const check::Trial& trial) {
  return ops::FormatSizes(*signature.operation, trial.problem.sizes);
}

}  // namespace

Audit::Audit(const check::Checker& original, std::string text)
    : original_(original), text_(std::move(text)), unpinned_(Unpinned(original.signature())) {}

// Each size in turn goes to both sides of the constant, while the others stay small.
void Audit::AddProbes(int64_t constant, bool is_touched, std::vector<Probe>& probes) const {
  const double most_work =
      (original_.device().kind() == DeviceKind::kCuda ? kMostWorkOnGpu : kMostWorkOnCpu) *
      (is_touched ? 1 : kShareForOtherConstants);
  const std::vector<ops::SizeSpec>& sizes = unpinned_.operation->spec().sizes;
  for (const ops::SizeSpec& moved : sizes) {
    const ops::SizeRule& rule = unpinned_.rule(moved.name);
    if (!rule.is_free() || moved.is_flag) continue;
    // A pin above the usual cap has raised it, and says that the kernel is meant to go beyond.
    const bool has_cap = original_.signature().rule(moved.name).pinned != rule.cap;
    for (const int64_t wanted : {constant - 1, constant, constant + 1, 2 * constant + 1}) {
      ops::Signature signature = unpinned_;
      for (const ops::SizeSpec& size : sizes) {
        ops::SizeRule& other = signature.rules.at(size.name);
        if (other.is_free() && !size.is_flag && size.same_as.empty())
          other.pinned = other.Nearest(constant < kLargeConstant ? 2 : 1);
      }
      ops::SizeRule& probed = signature.rules.at(moved.name);
      probed.cap = std::numeric_limits<int64_t>::max();
      probed.pinned = probed.Nearest(wanted);
      Duty duty = is_touched ? Duty::kPass : Duty::kAddNoCrash;
      if (has_cap && *probed.pinned > rule.cap) duty = Duty::kKeepRight;
      std::vector<check::Trial> trials;
      try {
        trials = TrialsOf(signature, original_);
      } catch (const Error&) {
        continue;  // The operation has no such shape, or it exceeds memory.
      }
      // The first two differ in a flag such as `causal`, if there is one.
      for (size_t i = 0; i < std::min<size_t>(trials.size(), 2) && IsPlain(trials[i]); ++i) {
        if (signature.operation->Work(trials[i].problem.sizes) <= most_work)
          probes.push_back({trials[i], duty});
      }
    }
  }
}

std::vector<Audit::Probe> Audit::PlanProbes(const std::string& text) const {
  std::vector<Probe> probes;
  const std::set<int64_t> touched = TouchedConstants(text_, text);
  for (const int64_t constant : touched) AddProbes(constant, true, probes);
  const std::set<int64_t> all = ConstantsIn(text);
  size_t others = 0;
  for (auto constant = all.rbegin(); constant != all.rend(); ++constant) {
    if (!touched.contains(*constant) && others++ < kMostOtherConstants)
      AddProbes(*constant, false, probes);
  }
  std::set<ops::Sizes> seen;
  std::stable_sort(probes.begin(), probes.end(),
                   [](const Probe& a, const Probe& b) { return a.duty < b.duty; });
  std::erase_if(probes,
                [&](const Probe& one) { return !seen.insert(one.trial.problem.sizes).second; });
  return probes;
}

std::unique_ptr<harness::Kernel> Audit::Sanitize(const check::Checker& checker) const {
  harness::KernelFile file = *checker.request().kernel;
  const std::optional<Path> runtime = harness::FindAddressSanitizer(file.path);
  if (!runtime) return nullptr;
  // An optimiser may remove a buffer, and its overflow with it, that another compiler would keep.
  file.compiler_flags.insert(file.compiler_flags.end(), {"-fsanitize=address", "-O0"});
  file.build_folder = libraries_.path();
  harness::WorkerOptions worker = checker.request().worker;
  worker.timeout = kSanitizedSeconds;
  worker.environment = {
      {"LD_PRELOAD", *runtime},
      {"ASAN_OPTIONS", "detect_leaks=0:handle_segv=0:symbolize=0:verify_asan_link_order=0"}};
  auto kernel = std::make_unique<harness::NativeKernel>(file, worker, Progress::Silent());
  try {
    kernel->Bind(checker.signature(), checker.device());
  } catch (const UsageError&) {
    return nullptr;
  }
  return kernel;
}

std::string Audit::RunProbes(const std::vector<Probe>& probes, harness::Kernel& before,
                             harness::Kernel& after) const {
  check::TrialRunner before_runner(unpinned_, before, original_.device());
  check::TrialRunner after_runner(unpinned_, after, original_.device());
  for (const auto& [trial, duty] : probes) {
    const bool must_pass = duty == Duty::kPass;
    // What the original crashes or hangs on, a patch cannot make worse.
    const check::TrialResult earlier = must_pass ? check::TrialResult() : before_runner.Run(trial);
    if (earlier.aborted || (duty == Duty::kKeepRight && !earlier.passed())) continue;
    const check::TrialResult now = after_runner.Run(trial);
    if (now.passed()) continue;
    const std::string where = " at " + ShapeOf(unpinned_, trial);
    if (now.aborted && now.aborted->outcome.is_address_sanitizer_report && must_pass)
      return "AddressSanitizer finds a stray access" + where;
    if (must_pass) return "it fails" + where;
    if (earlier.passed()) return "it breaks what was right" + where;
    if ((now.aborted || now.out_of_bounds) && !earlier.out_of_bounds)
      return "it adds a crash or a stray access" + where;
  }
  return {};
}

// The check has run it on one shape. An overflow most likely shows on the largest probe.
std::string Audit::AskComputeSanitizer(const check::Checker& patched,
                                       const std::vector<Probe>& probes) {
  const auto work = [&](const Probe& probe) {
    return probe.duty == Duty::kPass ? unpinned_.operation->Work(probe.trial.problem.sizes) : 0;
  };
  const check::Trial& trial =
      std::max_element(probes.begin(), probes.end(), [&](const auto& a, const auto& b) {
        return work(a) < work(b);
      })->trial;
  check::Experimenter experimenter(unpinned_, patched.kernel(), patched.device(), trial);
  const check::SanitizerResult result =
      check::AskSanitizer(experimenter, trial, harness::SanitizerTool::kMemcheck);
  if (result.fault) return result.fault->detail;
  (result.has_run ? tried_ : not_tried_).emplace_back("compute-sanitizer");
  return {};
}

std::string Audit::WhyRejected(const check::Checker& patched, const std::string& text) {
  if (std::string reach = WhyOutOfScope(text_, text, unpinned_.symbol); !reach.empty())
    return reach;
  tried_ = {"the whole sweep"};
  not_tried_.clear();
  const ops::Signature& asked = original_.signature();
  const bool is_narrowed =
      asked.given || std::any_of(asked.rules.begin(), asked.rules.end(),
                                 [](const auto& entry) { return entry.second.pinned.has_value(); });
  if (is_narrowed) {
    const CheckReport whole = check::Investigate(unpinned_, patched.kernel(), patched.device(),
                                                 patched.request(), Progress::Silent())
                                  .report;
    if (!whole.passed()) return "at other sizes than those given, " + whole.findings[0].summary;
  }

  std::vector<Probe> probes = PlanProbes(text);
  if (!probes.empty())
    tried_.push_back(Count(std::ssize(probes), "shape") + " around the constants in the source");
  const std::vector<check::Trial> sweep = TrialsOf(unpinned_, patched);
  if (patched.device().kind() == DeviceKind::kCuda) {
    const std::string reason = RunProbes(probes, original_.kernel(), patched.kernel());
    probes.push_back({sweep[0], Duty::kPass});
    return reason.empty() ? AskComputeSanitizer(patched, probes) : reason;
  }
  if (!sanitized_original_) sanitized_original_ = Sanitize(original_);
  if (!*sanitized_original_) {
    not_tried_.emplace_back("AddressSanitizer, which is not installed or cannot run this kernel");
    return RunProbes(probes, original_.kernel(), patched.kernel());
  }
  const std::unique_ptr<harness::Kernel> sanitized = Sanitize(patched);
  if (!sanitized) return "it does not load under AddressSanitizer";
  tried_.emplace_back("AddressSanitizer");
  for (const check::Trial& trial : sweep) {
    if (IsPlain(trial)) probes.push_back({trial, Duty::kPass});
  }
  return RunProbes(probes, **sanitized_original_, *sanitized);
}

}  // namespace heddle::fix
