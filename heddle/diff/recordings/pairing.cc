#include "heddle/diff/recordings/pairing.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::diff {
namespace {

using Kind = Moment::Kind;
// A step, and whether the passes are of training or of evaluation.
using Phase = std::pair<int, bool>;

constexpr int kUnpaired = -1;

struct MicroBatch {
  std::vector<Pass*> passes;
  const Moment* entry = nullptr;  // Of its first pass, unless that is a later stage's.
};

// For each rank that has any.
using MicroBatches = std::vector<std::vector<MicroBatch>>;

bool IsRoot(const Moment& moment) { return moment.kind == Kind::kEnter && moment.depth == 0; }

// Each call of the phase's first model begins a micro-batch. The chunks of an interleaved pipeline
// take them in an order of their own, but each in turn.
std::map<Phase, MicroBatches> MicroBatchesOf(Logs& logs) {
  std::map<Phase, MicroBatches> phases;
  for (RankLog& log : logs.ranks) {
    std::map<const Pass*, const Moment*> entries;
    for (const Event& event : log.events) {
      if (IsRoot(event.moment) && event.pass >= 0)
        entries.emplace(&log.passes[event.pass], &event.moment);
    }
    std::map<Phase, std::vector<Pass*>> passes;
    for (Pass& pass : log.passes) passes[{pass.step, pass.has_gradients}].push_back(&pass);
    for (const auto& [phase, own] : passes) {
      std::map<std::string, int> counts;
      for (const Pass* pass : own) ++counts[pass->model];
      const std::string& first = own[0]->model;
      std::vector<MicroBatch>& batches = phases[phase].emplace_back(counts[first]);
      std::map<std::string, int> seen;
      for (Pass* pass : own) {
        ++seen[pass->model];
        pass->micro_batch = seen[counts[pass->model] == counts[first] ? pass->model : first] - 1;
        MicroBatch& batch = batches[pass->micro_batch];
        if (pass->model == first) batch.entry = entries[pass];
        batch.passes.push_back(pass);
      }
    }
  }
  return phases;
}

bool HasInputs(const MicroBatch& batch) {
  return batch.entry != nullptr && !batch.entry->tensors.empty() &&
         !batch.entry->tensors[0].second[0].shape.empty();
}

// A fingerprint of each row of the first input.
std::vector<std::string> SamplesOf(const MicroBatch& batch) {
  const Tensor rows = Cast(batch.entry->tensors[0].second[0].Load(), DType::kF64);
  std::vector<std::string> samples;
  for (int64_t row = 0; row < rows.size(0) && rows.numel() > 0; ++row) {
    const Tensor one = rows.Select(0, row);
    samples.push_back(Fingerprint({one.data<char>(), static_cast<size_t>(one.bytes())}));
  }
  return samples;
}

void Place(const MicroBatch& batch, int group, const Samples& samples = nullptr) {
  for (Pass* pass : batch.passes) {
    pass->group = group;
    pass->samples = samples;
  }
}

// A later stage has the samples of the first stage's rank that stands in the same place among its
// peers.
void PlaceLaterStages(const MicroBatches& side) {
  std::vector<const std::vector<MicroBatch>*> first;
  for (const auto& batches : side) {
    if (HasInputs(batches[0])) first.push_back(&batches);
  }
  size_t count = 0;
  for (const auto& batches : side) {
    if (HasInputs(batches[0])) continue;
    const std::vector<MicroBatch>& peer = *first[count++ % first.size()];
    for (size_t index = 0; index < batches.size(); ++index) {
      const Pass& like = *peer[std::min(index, peer.size() - 1)].passes[0];
      Place(batches[index], index < peer.size() ? like.group : kUnpaired, like.samples);
    }
  }
}

// Micro-batches that share a sample go into one group. False, with nothing changed, unless each
// sample of `actual` is in exactly one of `expected`'s, leaving aside ranks that repeat it.
bool GroupBySamples(const MicroBatches& actual, const MicroBatches& expected) {
  struct Known {
    const MicroBatch* batch;
    std::vector<int64_t> samples;
  };
  std::map<std::string, int64_t> positions;
  std::vector<int> groups;  // For each position, that of the sample.
  std::vector<Known> known;
  for (const MicroBatches* side : {&expected, &actual}) {
    const size_t before = known.size();
    for (const auto& batches : *side) {
      for (size_t index = 0; index < batches.size() && HasInputs(batches[index]); ++index) {
        known.push_back({&batches[index]});
        for (const std::string& sample : SamplesOf(batches[index])) {
          const auto [found, is_new] = positions.emplace(sample, std::ssize(positions));
          if (is_new) groups.push_back(static_cast<int>(index));
          if (side == &expected ? groups[found->second] != static_cast<int>(index) : is_new)
            return false;
          known.back().samples.push_back(found->second);
        }
        if (known.back().samples.empty()) return false;
      }
    }
    if (known.size() == before) return false;
  }
  for (const Known& one : known) {
    for (const int64_t sample : one.samples) {
      const auto [kept, merged] = std::minmax({groups[sample], groups[one.samples[0]]});
      if (kept != merged) std::ranges::replace(groups, merged, kept);
    }
  }
  std::map<int, int64_t> sizes;
  Shape places;  // Of each sample in its group.
  for (const int group : groups) places.push_back(sizes[group]++);
  for (Known& one : known) {
    const int group = groups[one.samples[0]];
    for (int64_t& sample : one.samples) sample = places[sample];
    Place(*one.batch, group, std::make_shared<Shape>(one.samples));
  }
  PlaceLaterStages(actual);
  PlaceLaterStages(expected);
  return true;
}

// Neighbours go together, into as many groups as both counts allow.
void GroupInOrder(const MicroBatches& actual, const MicroBatches& expected, bool is_whole_step) {
  const size_t groups = std::gcd(actual[0].size(), expected[0].size());
  for (const MicroBatches* side : {&actual, &expected}) {
    for (const auto& batches : *side) {
      const size_t each = is_whole_step ? std::max<size_t>(batches.size() / groups, 1) : 1;
      for (size_t index = 0; index < batches.size(); ++index)
        Place(batches[index], static_cast<int>(index / each));
    }
  }
}

// The children of the model that its rank calls first and last. In a pipeline, those of the first
// rank and of the last.
std::pair<std::string, std::string> EndsOf(const Logs& logs, const std::string& model) {
  std::pair<std::string, std::string> ends;
  for (const RankLog* log : {&logs.ranks.front(), &logs.ranks.back()}) {
    bool is_inside = false;
    for (const Event& event : log->events) {
      const Moment& moment = event.moment;
      if (IsRoot(moment)) is_inside = moment.module == model;
      if (!is_inside || moment.kind != Kind::kEnter || moment.depth == 0) continue;
      if (ends.first.empty()) ends.first = moment.module;
      if (moment.depth == 1) ends.second = moment.module;
    }
  }
  return ends;
}

// A pass is a stage's if it lacks an end of the model that another model or rank has, and that its
// own never calls. An expert that gets no token is called at other times.
void DropBordersOfStages(Logs& logs, const std::string& model, const std::string& end, Kind side) {
  std::set<std::pair<const RankLog*, std::string>> holders;
  for (const RankLog& log : logs.ranks) {
    for (const Event& event : log.events) {
      if (event.moment.module == end && event.pass >= 0)
        holders.emplace(&log, log.passes[event.pass].model);
    }
  }
  for (RankLog& log : logs.ranks) {
    for (Event& event : log.events) {
      if (holders.empty() || event.pass < 0 ||
          holders.contains({&log, log.passes[event.pass].model}))
        continue;
      Moment& moment = event.moment;
      if (moment.kind == side && moment.module == model) moment.tensors.clear();
      std::erase_if(moment.uses, [&](const Use& use) {
        return use.module == model && use.is_input == (side == Kind::kEnter);
      });
      if (!moment.uses.empty()) moment.module = moment.uses[0].module;
    }
    std::erase_if(log.events, [](const Event& event) {
      return event.moment.kind == Kind::kGradient && event.moment.uses.empty();
    });
  }
}

class Numbering {
 public:
  void Apply(Logs& logs) {
    --own_group_;
    for (RankLog& log : logs.ranks) {
      std::map<std::tuple<Phase, int, std::string>, int> counts;
      std::map<std::pair<std::string, int>, int> latest;  // Chunks share the name of their root.
      for (Event& event : log.events) {
        Moment& moment = event.moment;
        if (event.pass < 0) continue;
        const Pass& pass = log.passes[event.pass];
        const auto name_of = [&](const std::string& module, int call) {
          return std::pair{module == kRoot ? pass.model : module, call};
        };
        if (moment.kind == Kind::kEnter) {
          const Phase phase{pass.step, pass.has_gradients};
          const std::string own = name_of(moment.module, 0).first;
          const int group = pass.group == kUnpaired ? own_group_ : pass.group;
          const int repeat = counts[{phase, pass.group == kUnpaired ? 0 : pass.micro_batch, own}]++;
          const auto [number, is_new] = numbers_.try_emplace({phase, group, moment.module, repeat});
          if (is_new) number->second = calls_[moment.module]++;
          latest[{own, moment.call}] = number->second;
        }
        if (moment.kind == Kind::kEnter || moment.kind == Kind::kExit)
          moment.call = latest[name_of(moment.module, moment.call)];
        for (Use& use : moment.uses) use.call = latest[name_of(use.module, use.call)];
      }
    }
  }

 private:
  static constexpr std::string_view kRoot = "(model)";

  std::map<std::tuple<Phase, int, std::string, int>, int> numbers_;
  std::map<std::string, int> calls_;
  int own_group_ = kUnpaired;  // For the passes of one run that the other has no match for.
};

bool HasStep(const Logs& logs, int number) {
  return std::ranges::count(logs.ranks[0].steps, number, &StepLog::number) > 0;
}

}  // namespace

void PairCalls(Logs& actual, Logs& expected) {
  if (actual.schema == 1 || expected.schema == 1) return;
  const std::string model = "(model)";
  const auto [first, last] =
      EndsOf(actual.ranks.size() < expected.ranks.size() ? actual : expected, model);
  for (Logs* logs : {&actual, &expected}) {
    if (!first.empty()) DropBordersOfStages(*logs, model, first, Kind::kEnter);
    if (!last.empty()) DropBordersOfStages(*logs, model, last, Kind::kExit);
  }
  std::map<Phase, MicroBatches> ours = MicroBatchesOf(actual);
  std::map<Phase, MicroBatches> theirs = MicroBatchesOf(expected);
  for (const auto& [phase, batches] : ours) {
    const auto other = theirs.find(phase);
    if (other == theirs.end() || GroupBySamples(batches, other->second)) continue;
    const bool is_trained = HasStep(actual, phase.first) && HasStep(expected, phase.first);
    GroupInOrder(batches, other->second, is_trained && phase.second);
    // One run may evaluate more than the other, and that is no fault in its training.
    if (!is_trained || phase.second || batches[0].size() == other->second[0].size()) continue;
    for (const auto& own : batches) {
      for (const MicroBatch& batch : own) Place(batch, kUnpaired);
    }
  }
  Numbering numbering;
  numbering.Apply(expected);
  numbering.Apply(actual);
}

}  // namespace heddle::diff
