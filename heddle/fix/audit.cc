#include "heddle/fix/audit.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "heddle/check/child_kernel.h"
#include "heddle/check/compile.h"
#include "heddle/check/diagnosis/rules.h"
#include "heddle/core/text.h"
#include "heddle/fix/constants.h"
#include "heddle/fix/reach.h"

namespace heddle::fix {
namespace {

using check::Call;
using check::SizeRule;
using check::Trial;
using check::TrialResult;

constexpr int64_t kLargeConstant = 512;
constexpr size_t kMostOtherConstants = 16;
// In units of Operation::Work: a few seconds.
constexpr double kMostWorkOnCpu = 2e9;
constexpr double kMostWorkOnGpu = 1e12;
constexpr double kShareForOtherConstants = 0.1;
// Unoptimised and instrumented, a kernel is far slower than the usual deadline allows for.
constexpr double kSanitizedSeconds = 30;

Call Unpinned(Call call) {
  call.given.reset();
  for (auto& [name, rule] : call.rules) rule.pinned.reset();
  return call;
}

bool IsPlain(const Trial& trial) { return trial.inputs == "normal" && trial.repeats == 1; }

std::string ShapeOf(const Call& call, const Trial& trial) {
  return FormatSizes(*call.operation, trial.problem.sizes);
}

}  // namespace

Audit::Audit(const check::Subject& original, std::string text)
    : original_(original), text_(std::move(text)), unpinned_(Unpinned(original.call())) {}

// Each size in turn goes to both sides of the constant, while the others stay small.
void Audit::AddProbes(int64_t constant, bool is_touched, std::vector<Probe>& probes) const {
  const double most_work =
      (original_.device().kind() == DeviceKind::kCuda ? kMostWorkOnGpu : kMostWorkOnCpu) *
      (is_touched ? 1 : kShareForOtherConstants);
  const std::vector<check::SizeSpec>& sizes = unpinned_.operation->spec().sizes;
  for (const check::SizeSpec& moved : sizes) {
    const SizeRule& rule = unpinned_.rule(moved.name);
    if (!rule.is_free() || moved.is_flag) continue;
    // A pin above the usual cap has raised it, and says that the kernel is meant to go beyond.
    const bool has_cap = original_.call().rule(moved.name).pinned != rule.cap;
    for (const int64_t wanted : {constant - 1, constant, constant + 1, 2 * constant + 1}) {
      Call call = unpinned_;
      for (const check::SizeSpec& size : sizes) {
        SizeRule& other = call.rules.at(size.name);
        if (other.is_free() && !size.is_flag && size.same_as.empty())
          other.pinned = other.Nearest(constant < kLargeConstant ? 2 : 1);
      }
      SizeRule& probed = call.rules.at(moved.name);
      probed.cap = std::numeric_limits<int64_t>::max();
      probed.pinned = probed.Nearest(wanted);
      const Duty duty = has_cap && *probed.pinned > rule.cap ? Duty::kKeepRight
                        : is_touched                         ? Duty::kPass
                                                             : Duty::kAddNoCrash;
      std::vector<Trial> trials;
      try {
        trials = PlanSweep(call, original_.options(), MeshShape({1}), original_.device()).trials;
      } catch (const Error&) {
        continue;  // The operation has no such shape, or it exceeds memory.
      }
      // The first two differ in a flag such as `causal`, if there is one.
      for (size_t i = 0; i < std::min<size_t>(trials.size(), 2) && IsPlain(trials[i]); ++i) {
        if (call.operation->Work(trials[i].problem.sizes) <= most_work)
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
  std::set<check::Sizes> seen;
  std::stable_sort(probes.begin(), probes.end(),
                   [](const Probe& a, const Probe& b) { return a.duty < b.duty; });
  std::erase_if(probes,
                [&](const Probe& one) { return !seen.insert(one.trial.problem.sizes).second; });
  return probes;
}

std::unique_ptr<Audit::Sanitized> Audit::Sanitize(const check::Subject& subject) const {
  const std::optional<Path> runtime = check::FindAddressSanitizer(subject.options().kernel);
  if (!runtime) return nullptr;
  auto made = std::make_unique<Sanitized>(Sanitized{.options = subject.options()});
  // An optimiser may remove a buffer, and its overflow with it, that another compiler would keep.
  made->options.compiler_flags.insert(made->options.compiler_flags.end(),
                                      {"-fsanitize=address", "-O0"});
  made->options.timeout = kSanitizedSeconds;
  made->options.worker_environment = {
      {"LD_PRELOAD", *runtime},
      {"ASAN_OPTIONS", "detect_leaks=0:handle_segv=0:symbolize=0:verify_asan_link_order=0"}};
  try {
    made->kernel = std::make_unique<check::ChildKernel>(
        subject.call(), made->options,
        BuildKernel(subject.call(), made->options, subject.device(), Progress::Silent(),
                    libraries_.path())
            .library,
        subject.device(), Progress::Silent());
  } catch (const UsageError&) {
    return nullptr;
  }
  return made;
}

std::string Audit::RunProbes(const std::vector<Probe>& probes, check::Kernel& before,
                             check::Kernel& after) const {
  check::Bench old_bench(unpinned_, before, original_.device());
  check::Bench new_bench(unpinned_, after, original_.device());
  for (const auto& [trial, duty] : probes) {
    const bool must_pass = duty == Duty::kPass;
    // What the original crashes or hangs on, a patch cannot make worse.
    const TrialResult earlier = must_pass ? TrialResult() : old_bench.Run(trial);
    if (earlier.aborted || (duty == Duty::kKeepRight && !earlier.passed())) continue;
    const TrialResult now = new_bench.Run(trial);
    if (now.passed()) continue;
    const std::string where = " at " + ShapeOf(unpinned_, trial);
    if (now.aborted && Contains(now.aborted->outcome.message, "AddressSanitizer") && must_pass)
      return "AddressSanitizer finds a stray access" + where;
    if (must_pass) return "it fails" + where;
    if (earlier.passed()) return "it breaks what was right" + where;
    if ((now.aborted || now.trespass) && !earlier.trespass)
      return "it adds a crash or a stray access" + where;
  }
  return {};
}

// The check has run it on one shape. An overflow most likely shows on the largest probe.
std::string Audit::AskComputeSanitizer(const check::Subject& patched,
                                       const std::vector<Probe>& probes) {
  const auto work = [&](const Probe& probe) {
    return probe.duty == Duty::kPass ? unpinned_.operation->Work(probe.trial.problem.sizes) : 0;
  };
  const Trial& trial =
      std::max_element(probes.begin(), probes.end(), [&](const auto& a, const auto& b) {
        return work(a) < work(b);
      })->trial;
  check::Lab lab(unpinned_, patched.kernel(), patched.device(), trial);
  bool worked = false;
  if (const auto found = AskSanitizer(lab, trial, "memcheck", &worked)) return found->detail;
  (worked ? tried_ : not_tried_).emplace_back("compute-sanitizer");
  return {};
}

std::string Audit::Objection(const check::Subject& patched, const std::string& text) {
  if (std::string reach = ObjectionToReach(text_, text, unpinned_.symbol); !reach.empty())
    return reach;
  tried_ = {"the whole sweep"};
  not_tried_.clear();
  const Call& asked = original_.call();
  const bool is_narrowed =
      asked.given || std::any_of(asked.rules.begin(), asked.rules.end(),
                                 [](const auto& entry) { return entry.second.pinned.has_value(); });
  if (is_narrowed) {
    const CheckReport whole = Investigate(unpinned_, patched.kernel(), patched.device(),
                                          patched.options(), Progress::Silent())
                                  .report;
    if (!whole.passed()) return "at other sizes than those given, " + whole.findings[0].summary;
  }

  std::vector<Probe> probes = PlanProbes(text);
  if (!probes.empty())
    tried_.push_back(Count(std::ssize(probes), "shape") + " around the constants in the source");
  const std::vector<Trial> sweep =
      PlanSweep(unpinned_, patched.options(), MeshShape({1}), patched.device()).trials;
  if (patched.device().kind() == DeviceKind::kCuda) {
    const std::string objection = RunProbes(probes, original_.kernel(), patched.kernel());
    probes.push_back({sweep[0], Duty::kPass});
    return objection.empty() ? AskComputeSanitizer(patched, probes) : objection;
  }
  if (!sanitized_original_) sanitized_original_ = Sanitize(original_);
  if (!*sanitized_original_) {
    not_tried_.emplace_back("AddressSanitizer, which is not installed or cannot run this kernel");
    return RunProbes(probes, original_.kernel(), patched.kernel());
  }
  const std::unique_ptr<Sanitized> sanitized = Sanitize(patched);
  if (!sanitized) return "it does not load under AddressSanitizer";
  tried_.emplace_back("AddressSanitizer");
  for (const Trial& trial : sweep) {
    if (IsPlain(trial)) probes.push_back({trial, Duty::kPass});
  }
  return RunProbes(probes, *(*sanitized_original_)->kernel, *sanitized->kernel);
}

}  // namespace heddle::fix
