#include "heddle/check/timing/timed_calls.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/investigation.h"
#include "heddle/check/rerun.h"
#include "heddle/check/sweep.h"
#include "heddle/check/timing/views.h"
#include "heddle/core/deadline.h"
#include "heddle/core/interrupt.h"
#include "heddle/core/random.h"
#include "heddle/core/statistics.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

using End = harness::Outcome::End;

// All are odd, so that the median is one call's time.
constexpr size_t kMostCalls = 21;
constexpr size_t kFewestCalls = 5;
constexpr size_t kQuickCalls = 3;
constexpr int kWarmUpCalls = 3;
// For the calls at one shape, with their new inputs.
constexpr double kEnoughSeconds = 2;
// Their results are kept until it is known which to check.
constexpr double kMostShareOfMemory = 1.0 / 8;
// The waits by which it is measured vary by some microseconds.
constexpr double kMostLeftRunning = 20e-6;
// The user's own real inputs move by this share in each call.
constexpr double kNudge = 1.0 / 32;

// Stands for a call that has been made.
class Replay final : public harness::Kernel {
 public:
  explicit Replay(const harness::Outcome& outcome) : outcome_(outcome) {}

  harness::Outcome Run(const ops::Problem& /*problem*/, const ops::Inputs& /*inputs*/,
                       const harness::BufferSetup& /*buffers*/) override {
    return outcome_;
  }

 private:
  const harness::Outcome& outcome_;
};

double BytesOf(const ops::Problem& problem, const harness::Outcome& outcome) {
  double bytes = 0;
  for (int index = 0; index < problem.input_count(); ++index) {
    const ops::Role& role = problem.roles[index];
    // The result that a cotangent belongs to is written too.
    bytes += ops::CountElements({role}, problem.sizes) * static_cast<double>(SizeOf(role.dtype)) *
             (role.access == ops::Access::kCotangent ? 2 : 1);
  }
  for (const Tensor& output : outcome.outputs)
    bytes += output.numel() > 0 ? static_cast<double>(output.bytes()) : 0;
  return bytes;
}

Symptom FirstSymptom(const TrialResult& result) {
  for (const Symptom symptom : {Symptom::kAborted, Symptom::kUnwritten, Symptom::kWrong}) {
    if (Shows(result, symptom)) return symptom;
  }
  return Symptom::kOutOfBounds;
}

}  // namespace

TimedCalls::TimedCalls(const Contestant& contestant, const ops::Signature& signature,
                       const LogicalGpu& gpu, Progress& progress, Verdict& verdict)
    : contestant_(contestant),
      signature_(signature),
      gpu_(gpu),
      progress_(progress),
      verdict_(verdict) {
  contestant.kernel.Rebind(signature);
}

Trial TimedCalls::NewTrial(const ops::Problem& problem) {
  Trial trial{.problem = problem, .seed = RandomWord(contestant_.request.seed, ++trials_)};
  if (!signature_.given) return trial;
  ops::Inputs nudged = *signature_.given;
  for (size_t role = 0; role < nudged.size(); ++role) {
    if (!problem.roles[role].is_real()) continue;
    const Tensor noise =
        RandomNormal(gpu_, nudged[role].shape(), DType::kF64, RandomWord(trial.seed, role));
    nudged[role] = Cast(To(nudged[role], gpu_), DType::kF64) * (noise * kNudge + 1);
  }
  trial.given = std::make_shared<const ops::Inputs>(std::move(nudged));
  return trial;
}

// It ends early with a call that does not return, or that strays.
std::vector<TimedCalls::Call> TimedCalls::MakeCalls(const ops::Problem& problem, Care care) {
  const size_t fewest = care == Care::kFull ? kFewestCalls : care == Care::kQuick ? kQuickCalls : 1;
  const size_t most = care == Care::kFull ? kMostCalls : fewest;
  const double room =
      kMostShareOfMemory * static_cast<double>(contestant_.device.info().memory_bytes);
  std::vector<Call> calls;
  Deadline enough = Deadline::Never();
  for (int warm_up = care == Care::kFull ? kWarmUpCalls : 1; calls.size() < most; --warm_up) {
    ThrowIfInterrupted();
    if (warm_up == 0) enough = Deadline::After(kEnoughSeconds);
    Call call{NewTrial(problem)};
    const ops::Inputs inputs = MakeInputs(*signature_.operation, call.trial, gpu_);
    gpu_.stream().Synchronize();
    call.outcome = contestant_.kernel.Run(problem, inputs, {.meter = harness::Meter::kTime});
    if (call.outcome.end != End::kReturned || !call.outcome.out_of_bounds.empty()) return {call};
    if (call.outcome.reading.was_interpreted)
      throw UsageError(
          "Triton runs in its interpreter here, whose times say nothing about a GPU's");
    if (warm_up > 0) continue;
    const double kept = BytesOf(problem, call.outcome) * static_cast<double>(calls.size());
    calls.push_back(std::move(call));
    if (calls.size() >= fewest && calls.size() % 2 == 1 && (enough.expired() || kept > room)) break;
  }
  return calls;
}

TrialResult TimedCalls::Judge(Call& call) const {
  Replay replay(call.outcome);
  std::set<std::string> judged;
  return TrialRunner(signature_, replay, contestant_.device).RunForEachOutput(call.trial, judged);
}

std::optional<Sample> TimedCalls::Measure(const ops::Problem& problem, Care care) {
  progress_.Status("timing " + ops::FormatSizes(*signature_.operation, problem.sizes));
  std::vector<Call> calls = MakeCalls(problem, care);
  if (calls[0].outcome.end == End::kRefused) return std::nullopt;
  const uint64_t last = calls.back().trial.seed;
  std::ranges::sort(calls, {}, &Call::seconds);
  const Call& median = calls[calls.size() / 2];
  Sample sample{.seconds = median.seconds(),
                .calls = static_cast<int>(calls.size()),
                .bytes = BytesOf(problem, median.outcome)};
  std::vector<double> seconds;
  std::vector<double> left_running;
  for (Call& call : calls) {
    seconds.push_back(call.seconds());
    left_running.push_back(call.outcome.reading.left_running);
    if (&call != &median &&
        (care != Care::kFull || (&call != calls.data() && call.trial.seed != last)))
      continue;
    const double start = Now();
    const TrialResult result = Judge(call);
    sample.seconds_to_check = Now() - start;
    if (!result.passed()) {
      ReportWrong(call, result, calls);
      return std::nullopt;
    }
    if (result.is_skipped) throw UsageError("a timed call has given no result to compare");
    verdict_.report.closest_call = std::max(verdict_.report.closest_call, result.closest_call);
    ++verdict_.report.trials;
  }
  // A busy host may hold up a wait in any one call.
  if (const double least = Quantile(left_running, 0.25); least > kMostLeftRunning) {
    if (care != Care::kFull) return Measure(problem, Care::kFull);
    ReportLeftRunning(median, least);
    return std::nullopt;
  }
  sample.noise = (Quantile(seconds, 0.75) - Quantile(seconds, 0.25)) / 2 / sample.seconds;
  return sample;
}

void TimedCalls::ReportWrong(const Call& call, const TrialResult& result,
                             std::vector<Call>& calls) {
  const Request& request = contestant_.request;
  verdict_.signature = &signature_;
  const Trial small =
      PlanSweep(signature_, harness::Abilities(), request, MeshShape({1}), contestant_.device)
          .trials[0];
  Verdict untimed = InvestigateTrial(signature_, contestant_.kernel, contestant_.device, request,
                                     progress_, call.trial, small);
  for (size_t i = 0; i < untimed.reproductions.size(); ++i)
    verdict_.Add(std::move(untimed.report.findings[i]), std::move(untimed.reproductions[i]));
  if (!verdict_.report.passed()) return;

  ops::Explanation explanation{Cause::kUnknown,
                               "The same inputs give the right result in another call."};
  Call& slowest = calls.back();
  const bool is_slowest_right = &slowest != &call && Judge(slowest).passed();
  if (is_slowest_right && call.seconds() < slowest.seconds() / 2) {
    explanation = {Cause::kStateBetweenCalls,
                   fmt::format("It skips work in some calls: this one took {}, and a right one {}.",
                               FormatSeconds(call.seconds()), FormatSeconds(slowest.seconds()))};
  } else if (&slowest != &call && !is_slowest_right) {
    explanation = {
        Cause::kUnfinishedWork,
        "It is right only if heddle waits before and after the call, so some of its work "
        "is not in order with its caller's stream or thread."};
  }
  const Symptom symptom = FirstSymptom(result);
  Finding finding = FindingOf(signature_, call.trial, result, symptom, explanation);
  finding.summary = "in a timed call, " + finding.summary;
  finding.rerun = RerunCommand(request);
  verdict_.Add(std::move(finding), {symptom, call.trial, call.trial, {}});
}

void TimedCalls::ReportLeftRunning(const Call& call, double seconds) {
  verdict_.signature = &signature_;
  verdict_.Add(
      {.cause = Cause::kUnfinishedWork,
       .summary = "the kernel leaves work running on another stream",
       .detail = fmt::format("Its caller's stream was done after {}, and the GPU {} later.",
                             FormatSeconds(call.seconds()), FormatSeconds(seconds)),
       .shape = ListedSizes(signature_, call.trial.problem),
       .inputs = call.trial.inputs,
       .rerun = RerunCommand(contestant_.request),
       .output = call.trial.problem.output().Label()},
      {Symptom::kWrong, call.trial, call.trial, {}});
}

}  // namespace heddle::check
