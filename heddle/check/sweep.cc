#include "heddle/check/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "heddle/check/mesh_split.h"
#include "heddle/core/error.h"
#include "heddle/core/random.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

using Use = ops::SweepShape::Use;

// In units of Operation::Work.
struct Budget {
  double spread;  // Up to this, every rank of a mesh gets a whole row of the table.
  double sweep;   // A second or two. Trials beyond it are left to --thorough.
  double trial;   // Some minutes. A single trial beyond it is refused.
};
constexpr Budget kCpuBudget{1e8, 5e9, 3e12};
constexpr Budget kGpuBudget{2e10, 2.5e12, 1e15};
// A kind of input is tried beyond the sweep's budget, if it takes no more than this share of it.
constexpr double kShareOfSpecialTrial = 0.2;
// Bounds the time of a sweep on a mesh of many ranks, whose pieces are tiny.
constexpr int64_t kMostKernelCalls = 4096;
// Rows that the seed picks, so that no kernel can be tuned to the table. Each is a row of the table
// with its sizes between halved and doubled; small ones, such as counts of heads, stay as they are.
constexpr size_t kRandomRows = 2;
constexpr int64_t kSmallestRandomised = 8;
// On a mesh, one row in this many leaves the last rank short.
constexpr size_t kPeriodOfUnevenRows = 3;
// The table's row of ones, which on a mesh leaves ranks with nothing.
constexpr size_t kRowOfOnes = 2;
// For the kernel's tensors, their copies in the arena, and the reference's temporaries in f64.
constexpr double kBytesPerElement = 40;

class Planner {
 public:
  Planner(const ops::Signature& signature, const harness::Abilities& abilities,
          const Request& request, const MeshShape& mesh, const Device& device)
      : signature_(signature),
        operation_(*signature.operation),
        abilities_(abilities),
        request_(request),
        mesh_(mesh),
        device_(device),
        on_gpu_(device.kind() == DeviceKind::kCuda),
        budget_(on_gpu_ ? kGpuBudget : kCpuBudget) {}

  Sweep Plan() {
    std::vector<ops::SweepShape> rows = operation_.spec().sweep;
    if (signature_.given) {
      Add(rows[0], 0, {.inputs = "given", .given = signature_.given});
      if (sweep_.trials.empty()) throw UsageError(why_invalid_);
      sweep_.not_tried.emplace_back("any other shape or input, so tails were not tested");
      return std::move(sweep_);
    }
    std::erase_if(rows, [](const ops::SweepShape& row) { return row.use == Use::kHuge; });
    AddRandomRows(rows);
    const bool few_bits = signature_.base.rounding().has_few_bits();
    std::erase_if(rows, [&](const ops::SweepShape& row) {
      return (row.use == Use::kFillsGpu && !on_gpu_) ||
             (row.use == Use::kLongSum && !on_gpu_ && !few_bits && !request_.thorough);
    });
    const auto add_rows = [&](const auto& wanted, const Trial& model) {
      for (size_t i = 0; i < rows.size(); ++i) {
        if (wanted(rows[i].use)) Add(rows[i], i, model);
      }
    };
    add_rows([](Use use) { return use != Use::kFillsGpu; }, {});
    for (const std::string& kind : operation_.spec().input_kinds) {
      if (few_bits && operation_.NeedsManyBits(kind)) continue;
      add_rows(
          [&](Use use) { return use == Use::kEveryInput || (use == Use::kLongSum && on_gpu_); },
          {.inputs = kind});
    }
    if (abilities_.has_fences) {
      add_rows([](Use use) { return use == Use::kEveryInput; },
               {.repeats = kGuardedRepeats, .buffers = {.guard_pages = true}});
    }
    for (const auto view :
         {harness::BufferSetup::View::kTransposed, harness::BufferSetup::View::kSliced}) {
      const bool has_stride =
          view == harness::BufferSetup::View::kSliced && signature_.has_strides();
      if (abilities_.takes_views || has_stride)
        add_rows([](Use use) { return use == Use::kEveryInput; }, {.buffers = {.view = view}});
    }
    if (abilities_.can_delay_side_work) {
      add_rows([](Use use) { return use == Use::kEveryInput; },
               {.repeats = kGuardedRepeats, .buffers = {.delays_side_work = true}});
    }
    add_rows([](Use use) { return use == Use::kFillsGpu; }, {.repeats = kRaceRepeats});
    if (sweep_.trials.empty()) throw UsageError(why_invalid_);
    NoteGaps();
    return std::move(sweep_);
  }

  std::optional<ops::Problem> Nearest(const ops::Sizes& wanted) {
    ops::SweepShape row;
    for (const ops::SizeSpec& size : operation_.spec().sizes) {
      if (!size.is_flag) row.sizes.push_back(wanted.at(size.name));
    }
    ops::Sizes sizes = signature_.At(Fit(row, 0, false)).sizes;
    return MakeValid(sizes) ? std::optional(signature_.At(sizes)) : std::nullopt;
  }

 private:
  void AddRandomRows(std::vector<ops::SweepShape>& rows) const {
    Random random(request_.seed);
    for (size_t i = 0; i < kRandomRows; ++i) {
      ops::SweepShape row{rows[i].sizes};
      for (int64_t& size : row.sizes) {
        if (size >= kSmallestRandomised) size = random.Between(size / 2, 2 * size);
      }
      rows.push_back(row);
    }
  }

  // The sizes of the whole, such that each rank gets about the row's if `spread`, and otherwise
  // such that each rank gets something.
  ops::Sizes Fit(const ops::SweepShape& row, size_t index, bool spread) const {
    ops::Sizes sizes;
    auto wanted = row.sizes.begin();
    for (const ops::SizeSpec& size : operation_.spec().sizes) {
      const ops::SizeRule& rule = signature_.rule(size.name);
      const int64_t parts =
          MeshSplit::PartsOf(operation_, size.same_as.empty() ? size.name : size.same_as, mesh_);
      const int64_t asked = size.is_flag ? 0 : *wanted++;
      const int64_t local =
          rule.Nearest(spread || rule.multiple > 1 ? asked : CeilDiv(asked, parts));
      int64_t& whole = sizes[size.name];
      whole = rule.pinned.value_or(rule.built_in.value_or(local) * parts);
      if (!rule.is_free() || rule.multiple > 1 || parts == 1) continue;
      if (index % kPeriodOfUnevenRows == 1 && local > 1) --whole;
      if (index == kRowOfOnes) whole = local;
    }
    return sizes;
  }

  void Add(const ops::SweepShape& row, size_t index, Trial trial) {
    ops::Sizes sizes = signature_.At(Fit(row, index, true)).sizes;
    if (operation_.Work(sizes) > budget_.spread)
      sizes = signature_.At(Fit(row, index, false)).sizes;
    if (!MakeValid(sizes)) return;
    std::vector<ops::Sizes> modes{sizes};
    for (const ops::SizeSpec& size : operation_.spec().sizes) {
      if (!size.is_flag || !signature_.rule(size.name).is_free()) continue;
      for (ops::Sizes mode : std::vector(modes)) {
        mode[size.name] = 1;
        modes.push_back(mode);
      }
    }
    const bool essential = sweep_.trials.empty();
    for (const ops::Sizes& mode : modes) {
      trial.problem = signature_.At(mode);
      // From the trial's own description, so that pinning its shape reruns the same inputs.
      const std::string name =
          Fingerprint(ops::FormatSizes(operation_, trial.problem.sizes) + trial.inputs);
      trial.seed = RandomWord(request_.seed, std::stoull(name.substr(0, 16), nullptr, 16));
      if (seen_.insert(fmt::format("{} {} {}", name, trial.repeats, trial.Describe())).second)
        Admit(trial, essential);
    }
  }

  // Pins can leave a row unsound, as with 3 heads over 2 KV heads; a free size is then moved.
  bool MakeValid(ops::Sizes& sizes) {
    const auto reason = [&](const ops::Sizes& tried) {
      return MeshSplit(operation_, signature_.At(tried), mesh_).WhyInvalid();
    };
    ops::Sizes rounded = sizes;
    operation_.RoundToValid(rounded);
    for (auto& [name, size] : sizes) {
      const ops::SizeRule& rule = signature_.rule(name);
      if (rule.is_free() && rounded.at(name) != size) size = rule.Nearest(rounded.at(name));
    }
    why_invalid_ = reason(sizes);
    if (why_invalid_.empty()) return true;
    for (const ops::SizeSpec& size : operation_.spec().sizes) {
      for (const auto& [follower, leader] :
           {std::pair{size.name, size.same_as}, {size.same_as, size.name}}) {
        if (size.same_as.empty() || !signature_.rule(follower).is_free()) continue;
        ops::Sizes tried = sizes;
        tried[follower] = follower == size.name ? sizes.at(leader)
                                                : RoundUp(sizes.at(follower), sizes.at(leader));
        if (!reason(tried).empty()) continue;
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
    // These come late in the sweep, and show more than one more shape would.
    const bool is_special = trial.has_view() || trial.buffers.delays_side_work ||
                            (trial.inputs != "normal" && work * static_cast<double>(calls) <=
                                                             kShareOfSpecialTrial * budget_.sweep);
    if (!essential && !is_special && !request_.thorough &&
        (work_ + work > budget_.sweep || calls_ + calls > kMostKernelCalls)) {
      ++skipped_;
      return;
    }
    work_ += work;
    calls_ += calls;
    sweep_.trials.push_back(trial);
  }

  void RequireFeasible(const ops::Problem& problem, double work) const {
    const std::string shape = ops::FormatSizes(operation_, problem.sizes);
    const double bytes = ops::CountElements(problem.roles, problem.sizes) * kBytesPerElement;
    if (bytes > static_cast<double>(device_.info().memory_bytes)) {
      throw OutOfMemoryError(fmt::format(
          "{} exceeds memory: with its float64 reference it needs about {}, and {} has {}", shape,
          FormatBytes(static_cast<int64_t>(std::min(bytes, 9e18))), device_.name(),
          FormatBytes(device_.info().memory_bytes)));
    }
    if (work > budget_.trial && !request_.thorough) {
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
    std::vector<std::string> capped;
    for (const ops::SizeSpec& size : operation_.spec().sizes) {
      const ops::SizeRule& rule = signature_.rule(size.name);
      if (size.formula) continue;
      if (rule.is_free() && rule.cap != ops::SizeRule().cap && rule.cap != size.in_use)
        capped.push_back(fmt::format("{} over {}", size.name, rule.cap));
      if (signature_.Follows(size)) {
        following.push_back(fmt::format("{} other than {}", size.name, size.same_as));
      } else if (!rule.is_free() && size.is_flag) {
        const bool is_set = rule.pinned.value_or(rule.built_in.value_or(0)) != 0;
        limited.push_back(size.name + (is_set ? "=0" : "=1"));
      } else if (!rule.is_free()) {
        pinned.push_back(size.name);
      } else if (rule.multiple > 1) {
        limited.push_back(fmt::format("{} that is no multiple of {}", size.name, rule.multiple));
      }
    }
    std::vector<std::string>& gaps = sweep_.not_tried;
    gaps = operation_.spec().not_tried;
    if (!pinned.empty())
      gaps.push_back(
          fmt::format("other values of {}: these sizes are pinned, so their tails were not tested",
                      Join(pinned, ", ")));
    if (!limited.empty()) gaps.push_back(Join(limited, "; "));
    if (!capped.empty()) gaps.push_back(Join(capped, "; ") + ": the call or --shape stops there");
    if (!following.empty()) gaps.push_back(Join(following, "; ") + ": the call does not take them");
    if (skipped_ > 0)
      gaps.push_back(fmt::format("{} more that would take long; --thorough runs them",
                                 Count(skipped_, "trial")));
  }

  const ops::Signature& signature_;
  const ops::Operation& operation_;
  const harness::Abilities& abilities_;
  const Request& request_;
  const MeshShape& mesh_;
  const Device& device_;
  bool on_gpu_;
  Budget budget_;
  Sweep sweep_;
  std::set<std::string> seen_;
  std::string why_invalid_;
  double work_ = 0;
  int64_t calls_ = 0;
  int64_t skipped_ = 0;
};

}  // namespace

std::optional<ops::Problem> NearestProblem(const ops::Signature& signature,
                                           const ops::Sizes& wanted, const Request& request,
                                           const MeshShape& mesh, const Device& device) {
  return Planner(signature, harness::Abilities(), request, mesh, device).Nearest(wanted);
}

bool CanLeadSweep(double work, double elements, const Request& request, const Device& device) {
  // A user's reference keeps several results for its tolerance, and has temporaries of its own.
  constexpr double kCopiesInReference = 5;
  constexpr double kShareOfSweep = 0.25;
  const Budget& budget = device.kind() == DeviceKind::kCuda ? kGpuBudget : kCpuBudget;
  return kCopiesInReference * elements * kBytesPerElement <=
             static_cast<double>(device.info().memory_bytes) &&
         (request.thorough || work <= kShareOfSweep * budget.sweep);
}

Sweep PlanSweep(const ops::Signature& signature, const harness::Abilities& abilities,
                const Request& request, const MeshShape& mesh, const Device& device) {
  return Planner(signature, abilities, request, mesh, device).Plan();
}

Trial FirstTrial(const ops::Signature& signature, const Request& request, const Device& device) {
  return PlanSweep(signature, harness::Abilities(), request, MeshShape({1}), device).trials[0];
}

}  // namespace heddle::check
