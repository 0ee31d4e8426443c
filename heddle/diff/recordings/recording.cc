#include "heddle/diff/recordings/recording.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <tuple>

namespace heddle::diff {
namespace {

using Kind = Moment::Kind;

std::string KeyOf(Kind kind, const std::string& module, int number) {
  return fmt::format("{} {} {}", static_cast<int>(kind), number, module);
}

std::string KeyOf(const Moment& moment) {
  if (moment.kind != Kind::kGradient) return KeyOf(moment.kind, moment.module, moment.call);
  // Only a tensor's first use is sure to have the whole of its gradient.
  const Use& first = moment.uses[0];
  return KeyOf(moment.kind, fmt::format("{} {} {}", first.is_input, first.name, first.module),
               first.call);
}

void AddPieces(const NamedPieces& named, const Samples& samples, NamedPieces& tensors) {
  const auto first_sample = [](const Piece& one) { return one.samples ? one.samples->at(0) : 0; };
  for (const auto& [name, own] : named) {
    auto found = std::ranges::find(tensors, name, &NamedPieces::value_type::first);
    if (found == tensors.end()) found = tensors.insert(found, {name, {}});
    Pieces& pieces = found->second;
    Piece piece = own[0];
    piece.samples = samples;
    pieces.insert(std::ranges::upper_bound(pieces, first_sample(piece), {}, first_sample), piece);
  }
}

}  // namespace

Recording::Recording(Logs logs, const Recording* guide) : logs_(std::move(logs)) {
  AddRank(logs_.ranks[0]);
  const size_t of_first_rank = moments_.size();
  for (size_t rank = 1; rank < logs_.ranks.size(); ++rank) AddRank(logs_.ranks[rank]);
  if (guide != nullptr && logs_.schema > 1 && moments_.size() > of_first_rank) SortLike(*guide);
}

void Recording::AddRank(RankLog& log) {
  std::vector<int> open;
  bool leads = moments_.empty();  // No other rank or micro-batch has come by its last moment.
  for (Event& event : std::exchange(log.events, {})) {
    Moment& read = event.moment;
    const Kind kind = read.kind;
    if (kind == Kind::kReduction && !leads) continue;
    read.key = kind == Kind::kReduction ? fmt::format("{} reduces", moments_.size()) : KeyOf(read);
    const auto [place, is_new] = positions_.emplace(read.key, static_cast<int>(moments_.size()));
    const int position = place->second;
    leads = is_new;
    const NamedPieces tensors = std::exchange(read.tensors, {});
    const NamedPieces weights = std::exchange(read.weights, {});
    if (kind == Kind::kEnter) open.resize(std::min<size_t>(open.size(), read.depth));
    if (is_new) moments_.push_back(std::move(read));
    Moment& moment = moments_[position];
    AddPieces(tensors, event.pass < 0 ? nullptr : log.passes[event.pass].samples, moment.tensors);
    AddPieces(weights, nullptr, moment.weights);
    if (kind == Kind::kExit) {
      // A module that raised has no exit.
      const int entry = positions_.at(KeyOf(Kind::kEnter, moment.module, moment.call));
      open.erase(std::ranges::find(open, entry), open.end());
      moment.partner = entry;
      moments_[entry].partner = position;
    }
    if (is_new && !open.empty()) moment.caller = open.back();
    if (kind == Kind::kEnter) open.push_back(position);
  }
}

void Recording::SortLike(const Recording& guide) {
  // What the guide lacks stays behind the moment before it.
  std::vector<std::tuple<int, bool, int>> keys;
  for (const Moment& moment : moments_) {
    const auto known = guide.positions_.find(moment.key);
    if (moment.kind != Kind::kReduction && known != guide.positions_.end()) {
      keys.emplace_back(moment.step, moment.kind == Kind::kGradient, known->second);
    } else if (!keys.empty() && std::get<0>(keys.back()) == moment.step) {
      keys.push_back(keys.back());
    } else {
      keys.emplace_back(moment.step, false, -1);
    }
  }
  std::vector<int> order(moments_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int old) { return keys[old]; });
  std::vector<int> moved_to(order.size());
  std::vector<Moment> sorted;
  for (const int old : order) {
    moved_to[old] = positions_[moments_[old].key] = static_cast<int>(sorted.size());
    sorted.push_back(std::move(moments_[old]));
  }
  for (Moment& moment : sorted) {
    if (moment.caller >= 0) moment.caller = moved_to[moment.caller];
    if (moment.partner >= 0) moment.partner = moved_to[moment.partner];
  }
  moments_ = std::move(sorted);
}

const Moment* Recording::Find(const std::string& key) const {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &moments_[found->second];
}

const Moment* Recording::FindCall(Kind kind, const std::string& module, int call) const {
  return Find(KeyOf(kind, module, call));
}

}  // namespace heddle::diff
