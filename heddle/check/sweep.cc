#include "heddle/check/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "heddle/check/python/python_kernel.h"
#include "heddle/check/sharding.h"
#include "heddle/core/error.h"
#include "heddle/core/random.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"
#include "heddle/report/ranges.h"

namespace heddle::check {
namespace {

using Use = SweepShape::Use;

// In units of Operation::Work.
struct Budget {
  double spread;  // Up to this, every rank of a mesh gets a whole row of the table.
  double sweep;   // A second or two. Trials beyond it are left to --thorough.
  double trial;   // Some minutes. A single trial beyond it is refused.
};
constexpr Budget kCpuBudget{1e8, 5e9, 3e12};
constexpr Budget kGpuBudget{2e10, 2.5e12, 1e15};
constexpr int64_t kMostKernelCalls = 4096;
constexpr int kRaceRepeats = 20;

class Planner {
 public:
  Planner(const Call& call, const CheckOptions& options, const MeshShape& mesh,
          const Device& device)
      : call_(call),
        operation_(*call.operation),
        options_(options),
        mesh_(mesh),
        device_(device),
        on_gpu_(device.kind() == DeviceKind::kCuda),
        budget_(on_gpu_ ? kGpuBudget : kCpuBudget) {}

  Sweep Plan() {
    std::vector<SweepShape> rows = operation_.spec().sweep;
    if (call_.given) {
      Add(rows[0], 0, {.inputs = "given", .given = call_.given});
      if (sweep_.trials.empty()) throw UsageError(objection_);
      sweep_.not_tried.emplace_back("any other shape or input, so tails were not tested");
      return std::move(sweep_);
    }
    std::erase_if(rows, [](const SweepShape& row) { return row.use == Use::kHuge; });
    AddRandomRows(rows);
    const bool few_bits = Rounding::Of(call_.base).stage > 1e-10;
    std::erase_if(rows, [&](const SweepShape& row) {
      return (row.use == Use::kFillsGpu && !on_gpu_) ||
             (row.use == Use::kLongSum && !on_gpu_ && !few_bits && !options_.thorough);
    });
    const auto add_rows = [&](const auto& wanted, const Trial& model) {
      for (size_t i = 0; i < rows.size(); ++i) {
        if (wanted(rows[i].use)) Add(rows[i], i, model);
      }
    };
    add_rows([](Use use) { return use != Use::kFillsGpu; }, {});
    for (const std::string& kind : operation_.spec().input_kinds) {
      add_rows(
          [&](Use use) { return use == Use::kEveryInput || (use == Use::kLongSum && on_gpu_); },
          {.inputs = kind});
    }
    if (!options_.kernel.empty()) {
      add_rows([](Use use) { return use == Use::kEveryInput; },
               {.repeats = 3, .surroundings = {.tight = true}});
    }
    for (const auto view : {Surroundings::View::kTransposed, Surroundings::View::kSliced}) {
      if (IsPythonFunction(options_.kernel))
        add_rows([](Use use) { return use == Use::kEveryInput; }, {.surroundings = {.view = view}});
    }
    add_rows([](Use use) { return use == Use::kFillsGpu; }, {.repeats = kRaceRepeats});
    if (sweep_.trials.empty()) throw UsageError(objection_);
    NoteGaps();
    return std::move(sweep_);
  }

 private:
  // Two rows that the seed picks, so that no kernel can be tuned to the table.
  void AddRandomRows(std::vector<SweepShape>& rows) const {
    Random random(options_.seed);
    for (size_t i = 0; i < 2; ++i) {
      SweepShape row{rows[i].sizes};
      for (int64_t& size : row.sizes) size = size < 8 ? size : random.Between(size / 2, 2 * size);
      rows.push_back(row);
    }
  }

  // The sizes of the whole, such that each rank gets about the row's if `spread`, and otherwise
  // such that each rank gets something.
  Sizes Fit(const SweepShape& row, size_t index, bool spread) const {
    Sizes sizes;
    auto wanted = row.sizes.begin();
    for (const SizeSpec& size : operation_.spec().sizes) {
      const SizeRule& rule = call_.rule(size.name);
      const int64_t parts =
          Sharding::PartsOf(operation_, size.same_as.empty() ? size.name : size.same_as, mesh_);
      const int64_t asked = size.is_flag ? 0 : *wanted++;
      const int64_t local =
          rule.Nearest(spread || rule.multiple > 1 ? asked : CeilDiv(asked, parts));
      int64_t& whole = sizes[size.name] =
          rule.pinned.value_or(rule.built_in.value_or(local) * parts);
      // Some rows leave the last rank short, and one leaves ranks with nothing.
      if (!rule.is_free() || rule.multiple > 1 || parts == 1) continue;
      if (index % 3 == 1 && local > 1) --whole;
      if (index == 2) whole = local;
    }
    return sizes;
  }

  void Add(const SweepShape& row, size_t index, Trial trial) {
    Sizes sizes = call_.At(Fit(row, index, true)).sizes;
    if (operation_.Work(sizes) > budget_.spread) sizes = call_.At(Fit(row, index, false)).sizes;
    if (!Mend(sizes)) return;
    std::vector<Sizes> modes{sizes};
    for (const SizeSpec& size : operation_.spec().sizes) {
      if (!size.is_flag || !call_.rule(size.name).is_free()) continue;
      for (Sizes mode : std::vector(modes)) {
        mode[size.name] = 1;
        modes.push_back(mode);
      }
    }
    const bool essential = sweep_.trials.empty();
    for (const Sizes& mode : modes) {
      trial.problem = call_.At(mode);
      // From the trial's own description, so that pinning its shape reruns the same inputs.
      const std::string name =
          Fingerprint(FormatSizes(operation_, trial.problem.sizes) + trial.inputs);
      trial.seed = RandomWord(options_.seed, std::stoull(name.substr(0, 16), nullptr, 16));
      if (seen_.insert(fmt::format("{} {} {}", name, trial.repeats, trial.Describe())).second)
        Admit(trial, essential);
    }
  }

  // Pins can leave a row unsound, as with 3 heads over 2 KV heads; a free size is then moved.
  bool Mend(Sizes& sizes) {
    const auto objection = [&](const Sizes& tried) {
      return Sharding(operation_, call_.At(tried), mesh_).Objection();
    };
    objection_ = objection(sizes);
    if (objection_.empty()) return true;
    for (const SizeSpec& size : operation_.spec().sizes) {
      for (const auto& [follower, leader] :
           {std::pair{size.name, size.same_as}, {size.same_as, size.name}}) {
        if (size.same_as.empty() || !call_.rule(follower).is_free()) continue;
        Sizes tried = sizes;
        tried[follower] = follower == size.name ? sizes.at(leader)
                                                : RoundUp(sizes.at(follower), sizes.at(leader));
        if (!objection(tried).empty()) continue;
        sizes = tried;
        return true;
      }
    }
    return false;
  }

  void Admit(const Trial& trial, bool essential) {
    const double work = operation_.Work(trial.problem.sizes);
    if (essential) RequireFeasible(trial.problem, work);
    const int64_t calls = int64_t{mesh_.ranks()} * trial.repeats;
    // Views come late in the sweep, and are too few to be worth dropping.
    const bool is_view = trial.surroundings.view != Surroundings::View::kContiguous;
    if (!essential && !is_view && !options_.thorough &&
        (work_ + work > budget_.sweep || calls_ + calls > kMostKernelCalls)) {
      ++skipped_;
      return;
    }
    work_ += work;
    calls_ += calls;
    sweep_.trials.push_back(trial);
  }

  void RequireFeasible(const Problem& problem, double work) const {
    const std::string shape = FormatSizes(operation_, problem.sizes);
    double elements = 0;
    for (const Role& role : problem.roles)
      elements += static_cast<double>(NumElements(role.ShapeAt(problem.sizes)));
    // The kernel's tensors, their copies in the arena, and the reference's temporaries in f64.
    const double bytes = elements * 40;
    if (bytes > static_cast<double>(device_.info().memory_bytes)) {
      throw OutOfMemoryError(fmt::format(
          "{} exceeds memory: with its float64 reference it needs about {}, and {} has {}", shape,
          FormatBytes(static_cast<int64_t>(std::min(bytes, 9e18))), device_.name(),
          FormatBytes(device_.info().memory_bytes)));
    }
    if (work > budget_.trial && !options_.thorough) {
      throw UsageError(
          fmt::format("{} takes {:.1g} operations, too many for a quick reference on {}. Pin "
                      "smaller sizes, or wait with --thorough.",
                      shape, work, device_.name()));
    }
  }

  void NoteGaps() {
    std::vector<std::string> pinned;
    std::vector<std::string> limited;
    std::vector<std::string> following;
    for (const SizeSpec& size : operation_.spec().sizes) {
      const SizeRule& rule = call_.rule(size.name);
      if (call_.Follows(size)) {
        following.push_back(fmt::format("{} other than {}", size.name, size.same_as));
      } else if (!rule.is_free() && size.is_flag) {
        limited.push_back(
            fmt::format("{}={}", size.name, 1 - rule.pinned.value_or(rule.built_in.value_or(0))));
      } else if (!rule.is_free()) {
        pinned.push_back(size.name);
      } else if (rule.multiple > 1) {
        limited.push_back(fmt::format("{} that is no multiple of {}", size.name, rule.multiple));
      }
    }
    std::vector<std::string>& gaps = sweep_.not_tried;
    if (!pinned.empty())
      gaps.push_back(
          fmt::format("other values of {}: these sizes are pinned, so their tails were not tested",
                      Join(pinned, ", ")));
    if (!limited.empty()) gaps.push_back(Join(limited, "; "));
    if (!following.empty()) gaps.push_back(Join(following, "; ") + ": the call does not take them");
    if (skipped_ > 0)
      gaps.push_back(fmt::format("{} more that would take long; --thorough runs them",
                                 Count(skipped_, "trial")));
  }

  const Call& call_;
  const Operation& operation_;
  const CheckOptions& options_;
  const MeshShape& mesh_;
  const Device& device_;
  bool on_gpu_;
  Budget budget_;
  Sweep sweep_;
  std::set<std::string> seen_;
  std::string objection_;
  double work_ = 0;
  int64_t calls_ = 0;
  int64_t skipped_ = 0;
};

}  // namespace

std::string Trial::Describe() const {
  using View = Surroundings::View;
  return surroundings.view == View::kContiguous ? inputs
         : surroundings.view == View::kSliced   ? "sliced"
                                                : "transposed";
}

Inputs MakeInputs(const Operation& operation, const Trial& trial, const LogicalGpu& gpu) {
  const Problem& problem = trial.problem;
  Inputs inputs;
  if (trial.given) {
    for (const Tensor& given : *trial.given)
      inputs.push_back(RoundFor(problem, problem.roles[inputs.size()], To(given, gpu)));
    return inputs;
  }
  for (int role = 0; role < problem.input_count(); ++role) {
    inputs.push_back(RandomNormal(gpu, problem.roles[role].ShapeAt(problem.sizes), DType::kF64,
                                  RandomWord(trial.seed, role)));
    if (!IsFloat(problem.roles[role].dtype))
      inputs.back() = inputs.back() * 2;  // Or most would truncate to 0.
  }
  operation.ShapeInputs(problem, trial.inputs, inputs);
  for (int role = 0; role < problem.input_count(); ++role)
    inputs[role] = RoundFor(problem, problem.roles[role], inputs[role]);
  return inputs;
}

Sweep PlanSweep(const Call& call, const CheckOptions& options, const MeshShape& mesh,
                const Device& device) {
  return Planner(call, options, mesh, device).Plan();
}

std::vector<std::string> DescribeCoverage(const Call& call, std::span<const Trial> trials) {
  std::vector<std::string> spans;
  for (const SizeSpec& size : call.operation->spec().sizes) {
    std::set<int64_t> values;
    for (const Trial& trial : trials) values.insert(trial.problem.size(size.name));
    if (call.Follows(size) || values.empty()) continue;
    spans.push_back(size.name + " " + FormatRanges({{*values.begin(), *values.rbegin()}}));
  }
  std::vector<std::string> kinds;
  for (const Trial& trial : trials) {
    if (std::count(kinds.begin(), kinds.end(), trial.Describe()) == 0)
      kinds.push_back(trial.Describe());
  }
  return {fmt::format("{}: {}", Count(std::ssize(trials), "trial"), Join(spans, ", ")),
          "inputs: " + Join(kinds, ", ")};
}

}  // namespace heddle::check
