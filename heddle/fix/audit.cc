#include "heddle/fix/audit.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "heddle/check/diagnosis/rules.h"
#include "heddle/check/investigation.h"
#include "heddle/check/sweep.h"
#include "heddle/core/text.h"
#include "heddle/fix/constants.h"

namespace heddle::fix {
namespace {

// While one size goes to a constant this large, the others must be 1 for the run to stay quick.
constexpr int64_t kLargeConstant = 512;
constexpr int64_t kSizesBeyondTiles[] = {256, 2048};
// Of the constants that a patch does not touch, the largest are probed, with a share of the work.
constexpr size_t kMostOtherConstants = 16;
constexpr double kShareForOtherConstants = 0.1;
// In units of Operation::Work: a few seconds.
constexpr double kMostWorkOnCpu = 2e9;
constexpr double kMostWorkOnGpu = 1e12;
// Python is far slower than the work says, most of all in Triton's interpreter. A size gets no
// larger once a probe would take this long, and the constants that a patch leaves alone share the
// second limit.
constexpr double kMostSecondsOfProbe = 0.5;
constexpr double kMostSecondsForOtherConstants = 2;

// Whether the kernel says that it is not made for these sizes, as by an assertion, or by a switch
// that has no case for them and so writes nothing.
bool Declines(const check::Checker& checker, const ops::Signature& signature) {
  const check::Trial trial = check::FirstTrial(signature, checker.request(), checker.device());
  checker.kernel().Rebind(signature);
  const check::TrialResult result =
      check::TrialRunner(signature, checker.kernel(), checker.device()).Run(trial);
  if (!result.aborted)
    return result.unwritten.count > 0 && result.unwritten.count == result.unwritten.compared;
  const std::string message = Lower(result.aborted->outcome.message);
  return IsRefused(result) || Contains(message, "assert") ||
         Contains(message, "exited with status") || Contains(message, "threw an exception");
}

// Whether the kernel takes the pinned value of the size, and declines the next one.
bool IsLimitOfKernel(const check::Checker& checker, const ops::Signature& signature,
                     const std::string& size) {
  ops::Signature moved = signature;
  moved.given.reset();
  ops::SizeRule& rule = moved.rules.at(size);
  rule.cap = std::numeric_limits<int64_t>::max();
  rule.pinned = rule.Nearest(*rule.pinned + 1);
  bool is_limit = false;
  try {
    is_limit = Declines(checker, moved) && !Declines(checker, signature);
  } catch (const UsageError&) {
    is_limit = false;  // The operation has no such shape.
  }
  checker.kernel().Rebind(signature);
  return is_limit;
}

ops::Signature Unpinned(const check::Checker& checker, const ops::Signature& signature) {
  ops::Signature unpinned = signature;
  unpinned.given.reset();
  for (auto& [name, rule] : unpinned.rules) {
    // A flag such as `causal` says what the kernel computes, and not how much.
    if (rule.pinned && !signature.operation->FindSize(name)->is_flag &&
        !IsLimitOfKernel(checker, signature, name))
      rule.pinned.reset();
  }
  return unpinned;
}

bool IsPlain(const check::Trial& trial) { return trial.inputs == "normal" && trial.repeats == 1; }

std::string ShapeOf(const ops::Signature& signature, const check::Trial& trial) {
  return ops::FormatSizes(*signature.operation, trial.problem.sizes);
}

}  // namespace

harness::Outcome NoNewRefusals::Run(const ops::Problem& problem, const ops::Inputs& inputs,
                                    const harness::BufferSetup& buffers) {
  using End = harness::Outcome::End;
  harness::Outcome outcome = patched_.Run(problem, inputs, buffers);
  if (outcome.end == End::kRefused &&
      original_.Run(problem, inputs, buffers).end != End::kRefused) {
    outcome.end = End::kCrashed;
    outcome.message = "it refuses inputs that the original takes: " + outcome.message;
  }
  return outcome;
}

void NoNewRefusals::Rebind(const ops::Signature& signature) {
  patched_.Rebind(signature);
  original_.Rebind(signature);
}

Audit::Audit(const check::Checker& original, const ops::Signature& failing, Loader& loader)
    : original_(original),
      asked_(failing),
      loader_(loader),
      unpinned_(Unpinned(original, failing)) {}

std::vector<check::Trial> Audit::TrialsOf(const ops::Signature& signature) const {
  return check::PlanSweep(signature, original_.kernel().abilities(), original_.request(),
                          MeshShape({1}), original_.device())
      .trials;
}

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
    const bool has_cap = asked_.rule(moved.name).pinned != rule.cap;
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
        trials = TrialsOf(signature);
      } catch (const Error&) {
        continue;  // The operation has no such shape, or it exceeds memory.
      }
      // The first two differ in a flag such as `causal`, if there is one.
      for (size_t i = 0; i < std::min<size_t>(trials.size(), 2) && IsPlain(trials[i]); ++i) {
        if (signature.operation->Work(trials[i].problem.sizes) <= most_work)
          probes.push_back({trials[i], duty, moved.name});
      }
    }
  }
}

std::vector<Audit::Probe> Audit::PlanProbes(const std::string& text, bool retunes) const {
  const Program& program = loader_.program();
  std::vector<Probe> probes;
  const std::set<int64_t> touched = TouchedConstants(program.text(), text, program.language());
  for (const int64_t constant : touched) AddProbes(constant, true, probes);
  if (retunes) {
    for (const int64_t size : kSizesBeyondTiles) AddProbes(size, true, probes);
    for (Probe& probe : probes) probe.duty = Duty::kPassBeyondTiles;
  }
  const std::set<int64_t> all = ConstantsIn(text, program.language(), loader_.entries());
  size_t others = 0;
  for (auto constant = all.rbegin(); constant != all.rend(); ++constant) {
    if (!touched.contains(*constant) && others++ < kMostOtherConstants)
      AddProbes(*constant, false, probes);
  }
  std::set<ops::Sizes> seen;
  std::stable_sort(probes.begin(), probes.end(), [](const Probe& a, const Probe& b) {
    return std::pair(a.duty, a.trial.problem.size(a.size)) <
           std::pair(b.duty, b.trial.problem.size(b.size));
  });
  std::erase_if(probes,
                [&](const Probe& one) { return !seen.insert(one.trial.problem.sizes).second; });
  return probes;
}

std::optional<Objection> Audit::RunProbe(const Probe& probe, harness::Kernel& before,
                                         harness::Kernel& after,
                                         std::set<std::string>& overrun) const {
  const auto run = [&](harness::Kernel& kernel) {
    check::Trial trial = probe.trial;
    std::set<std::string> judged;
    kernel.Rebind(unpinned_);
    return check::TrialRunner(unpinned_, kernel, original_.device())
        .RunForEachOutput(trial, judged);
  };
  const check::TrialResult now = run(after);
  if (now.passed() || IsRefused(now)) return std::nullopt;
  const std::string where = " at " + ShapeOf(unpinned_, probe.trial);
  if (probe.duty <= Duty::kPass) {
    if (now.aborted && now.aborted->outcome.is_address_sanitizer_report)
      return Objection{"AddressSanitizer finds a stray access" + where};
    return Objection{"it fails" + where, probe.trial};
  }
  // What the original crashes or hangs on, a patch cannot make worse.
  const check::TrialResult earlier = run(before);
  if (earlier.aborted && now.aborted) overrun.insert(probe.size);
  if (earlier.passed()) return Objection{"it breaks what was right" + where, probe.trial};
  if (probe.duty == Duty::kAddNoCrash && !earlier.aborted && !earlier.out_of_bounds &&
      (now.aborted || now.out_of_bounds))
    return Objection{"it adds a crash or a stray access" + where};
  return std::nullopt;
}

std::optional<Objection> Audit::RunProbes(const std::vector<Probe>& probes, harness::Kernel& before,
                                          harness::Kernel& after) {
  const bool is_python = loader_.program().language() == syntax::Language::kPython;
  const bool is_paced = is_python && !original_.request().thorough;
  std::map<std::string, std::pair<double, double>> timings;  // A size's last value, and its time.
  std::set<std::string> overrun;
  double spent_on_others = 0;
  int64_t run = 0;
  int64_t slow = 0;
  for (const Probe& probe : probes) {
    if (probe.duty > Duty::kPass && overrun.contains(probe.size)) continue;
    const double size =
        probe.size.empty() ? 0 : static_cast<double>(probe.trial.problem.size(probe.size));
    const auto [last, seconds] =
        timings.try_emplace(probe.size, kLargeConstant, kMostSecondsOfProbe).first->second;
    // Compiling, which a GPU does anew for most shapes, does not grow with the size.
    const bool seems_slow =
        after.abilities().is_interpreted && seconds * size / last > kMostSecondsOfProbe;
    // Skipping these would leave a larger tile free to hide the fault.
    if (is_paced && probe.duty != Duty::kPassBeyondTiles &&
        (seems_slow || spent_on_others > kMostSecondsForOtherConstants)) {
      ++slow;
      continue;
    }
    const double start = Now();
    if (std::optional<Objection> objection = RunProbe(probe, before, after, overrun))
      return objection;
    timings[probe.size] = {size, Now() - start};
    if (probe.duty > Duty::kPass) spent_on_others += Now() - start;
    run += probe.size.empty() ? 0 : 1;
  }
  if (run > 0) tried_.push_back(Count(run, "shape") + " around the constants in the source");
  if (slow > 0)
    not_tried_.push_back(Count(slow, "shape") +
                         " around its constants, which would take long; --thorough runs them");
  return std::nullopt;
}

// The check has run it on one shape. An overflow most likely shows on the largest probe.
std::optional<Objection> Audit::AskComputeSanitizer(harness::Kernel& patched,
                                                    const std::vector<Probe>& probes) {
  const auto work = [&](const Probe& probe) {
    return probe.duty <= Duty::kPass ? unpinned_.operation->Work(probe.trial.problem.sizes) : 0;
  };
  const check::Trial& trial = std::ranges::max_element(probes, {}, work)->trial;
  patched.Rebind(unpinned_);
  check::Experimenter experimenter(unpinned_, patched, original_.device(), trial);
  const check::SanitizerResult result =
      check::AskSanitizer(experimenter, trial, harness::SanitizerTool::kMemcheck);
  if (result.fault) return Objection{result.fault->detail};
  (result.has_run ? tried_ : not_tried_).emplace_back("compute-sanitizer");
  return std::nullopt;
}

std::optional<Objection> Audit::Object(harness::Kernel& patched, const std::string& text,
                                       bool retunes) {
  tried_ = {"the whole sweep"};
  not_tried_.clear();
  for (const auto& [name, rule] : unpinned_.rules) {
    if (rule.pinned && !unpinned_.operation->FindSize(name)->is_flag)
      not_tried_.push_back(fmt::format(
          "{} other than {}, since the kernel does not take the next value", name, *rule.pinned));
  }
  const bool is_narrowed =
      asked_.given || std::ranges::any_of(asked_.rules, [&](const auto& entry) {
        return entry.second.pinned != unpinned_.rule(entry.first).pinned;
      });
  if (is_narrowed) {
    patched.Rebind(unpinned_);
    const check::Verdict whole = check::Investigate(unpinned_, patched, original_.device(),
                                                    original_.request(), Progress::Silent());
    if (!whole.report.passed())
      return Objection{
          fmt::format("at other sizes than those given, {}. If the kernel is not made for those, "
                      "give its limits in place of a size, as in --shape 'n%64,n<=4096'",
                      whole.report.findings[0].summary),
          whole.reproductions[0].trial};
  }

  std::vector<Probe> probes = PlanProbes(text, retunes);
  if (loader_.program().language() == syntax::Language::kPython) {
    std::optional<Objection> objection = RunProbes(probes, original_.kernel(), patched);
    if (loader_.is_interpreted())
      tried_.emplace_back("the bounds of each load and store, on small shapes");
    if (patched.abilities().is_interpreted) not_tried_.emplace_back("Triton's compiler and a GPU");
    return objection;
  }
  const std::vector<check::Trial> sweep = TrialsOf(unpinned_);
  if (original_.device().kind() == DeviceKind::kCuda) {
    std::optional<Objection> objection = RunProbes(probes, original_.kernel(), patched);
    probes.push_back({sweep[0], Duty::kPass});
    return objection ? objection : AskComputeSanitizer(patched, probes);
  }
  if (!sanitized_original_) sanitized_original_ = loader_.OpenSanitized(loader_.program().text());
  if (!*sanitized_original_) {
    not_tried_.emplace_back("AddressSanitizer, which is not installed or cannot run this kernel");
    return RunProbes(probes, original_.kernel(), patched);
  }
  const std::unique_ptr<harness::Kernel> sanitized = loader_.OpenSanitized(text);
  if (!sanitized) return Objection{"it does not load under AddressSanitizer"};
  for (const check::Trial& trial : sweep) {
    if (IsPlain(trial)) probes.push_back({trial, Duty::kPass});
  }
  std::optional<Objection> objection = RunProbes(probes, **sanitized_original_, *sanitized);
  tried_.emplace_back("AddressSanitizer");
  return objection;
}

}  // namespace heddle::fix
