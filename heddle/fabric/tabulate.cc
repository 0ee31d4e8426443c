#include "heddle/fabric/tabulate.h"

#include <fmt/format.h>

#include <algorithm>

namespace heddle::fabric {
namespace {

using Labels = std::vector<std::string>;

class Table {
 public:
  Table(const Entry& entry, const Topology& topology, const Plan& plan, const Figures& figures,
        Result& result)
      : entry_(entry),
        topology_(topology),
        plan_(plan),
        figures_(figures),
        result_(result),
        ranks_(Numbers(topology.size())) {
    for (const std::vector<int>& rack : topology.racks)
      racks_.push_back(topology.RackName(rack[0]));
  }

  void Pairs() {
    Resize(ranks_, ranks_);
    std::vector<int> counts(result_.cells.size());
    ForEachPath([&](const Copy& copy, double figure) {
      const int count = ++counts[copy.to.rank * ranks_.size() + copy.from.rank];
      double& mean = result_.cell(copy.to.rank, copy.from.rank);
      mean += (figure - mean) / count;
      if (entry_.both_ways) result_.cell(copy.from.rank, copy.to.rank) = mean;
    });
  }

  void Flows() {
    Resize({}, {"0"});
    ForEachPath([&](const Copy& copy, double figure) {
      result_.rows.push_back(fmt::format("{}->{}", copy.from.rank, copy.to.rank));
      result_.cells.push_back(figure);
      Note(GpuAt(copy.from.rank), GpuAt(copy.to.rank), figure);
    });
    KeepUnshared(result_.samples);
  }

  void GpuToRack(bool rich, size_t most) {
    std::map<std::pair<int, int>, std::vector<Sample>> draws;
    ForEachPath([&](const Copy& copy, double figure) {
      Note(GpuAt(copy.from.rank), GpuAt(copy.to.rank), figure);
      draws[{copy.from.rank, topology_.rack_of[copy.to.rank]}].push_back(result_.samples.back());
    });
    Labels columns;
    for (const std::string& rack : racks_) {
      for (size_t i = 0; i < most; ++i) columns.push_back(fmt::format("{}-{}", rack, i));
    }
    Resize(ranks_, rich ? columns : racks_);
    if (rich) result_.remarks.resize(result_.cells.size());
    for (auto& [cell, samples] : draws) {
      const auto [rank, rack] = cell;
      for (size_t i = 0; rich && i < samples.size(); ++i) {
        result_.cell(rank, rack * most + i) = samples[i].value;
        result_.remarks[rank * columns.size() + rack * most + i] =
            fmt::format("({}-{})", rank, samples[i].to.rank);
      }
      std::sort(samples.begin(), samples.end(),
                [](const Sample& a, const Sample& b) { return a.value < b.value; });
      if (!rich) result_.cell(rank, rack) = samples[samples.size() / 2].value;
    }
  }

  void RackToRack() {
    Resize(racks_, racks_);
    ForEachSum([&](const Copy& copy, double sum, size_t paths) {
      const int from = topology_.rack_of[copy.from.rank];
      const int to = topology_.rack_of[copy.to.rank];
      result_.cell(to, from) = sum;
      if (entry_.both_ways) result_.cell(from, to) = sum;
      Note(topology_.Rack(copy.from.rank), topology_.Rack(copy.to.rank),
           sum / static_cast<double>(paths));
    });
  }

  void AroundOne(bool inward, bool rich) {
    Resize(entry_.rack_aware ? racks_ : ranks_, rich ? ranks_ : Labels{"0"});
    ForEachPath([&](const Copy& copy, double figure) {
      const int target = inward ? copy.to.rank : copy.from.rank;
      const int peer = inward ? copy.from.rank : copy.to.rank;
      result_.cell(entry_.rack_aware ? topology_.rack_of[target] : target, rich ? peer : 0) +=
          figure;
    });
    ForEachSum([&](const Copy& copy, double sum, size_t /*paths*/) {
      Note(inward ? kEveryone : GpuAt(copy.from.rank), inward ? GpuAt(copy.to.rank) : kEveryone,
           sum);
    });
  }

  void Multicast(bool at_once, bool rich) {
    Resize(at_once ? Labels{"0"} : ranks_, at_once && rich ? ranks_ : Labels{"0"});
    ForEachPath([&](const Copy& copy, double figure) {
      result_.cells[at_once && !rich ? 0 : copy.from.rank] += figure;
      const Place gpu = GpuAt(copy.from.rank);
      if (!at_once) Note(copy.read ? kEveryone : gpu, copy.read ? gpu : kEveryone, figure);
    });
  }

  // As in nvbandwidth, a bidirectional figure is that of the named direction alone.
  void PerGpu(bool at_once) {
    Resize({"0"}, ranks_);
    ForEachPath(
        [&](const Copy& copy, double figure) {
          result_.cells[copy.from.rank] = figure;
          const auto place = [](Endpoint end) {
            return end.memory == Memory::kHost ? kHostMemory : GpuAt(end.rank);
          };
          // GPUs share PCIe switches and sockets unevenly, so their shares cannot be compared.
          if (!at_once) Note(place(copy.from), place(copy.to), figure);
        },
        /*add_reverse=*/false);
  }

  void Nodes() {
    Resize({}, {"0"});
    ForEachPath([&](const Copy& copy, double figure) {
      const std::string& host = topology_.gpus[copy.from.rank].host;
      result_.rows.push_back(
          copy.from.rank == copy.to.rank ? host : host + "+" + topology_.gpus[copy.to.rank].host);
      result_.cells.push_back(figure);
      Note(topology_.Node(copy.from.rank), topology_.Node(copy.to.rank), figure);
    });
  }

 private:
  void Resize(Labels rows, Labels columns) {
    result_.cells.assign(rows.size() * columns.size(), 0);
    result_.rows = std::move(rows);
    result_.columns = std::move(columns);
  }

  void Note(Place from, Place to, double figure) { result_.samples.push_back({from, to, figure}); }

  size_t Stride() const {
    return entry_.both_ways && entry_.model.engine != Engine::kAllReduce ? 2 : 1;
  }

  template <typename Visitor>
  void ForEachPath(const Visitor& visit, bool add_reverse = true) const {
    for (size_t m = 0; m < figures_.size(); ++m) {
      for (size_t i = 0; i < figures_[m].size(); i += Stride()) {
        if (figures_[m][i] > 0)
          visit(plan_[m][i],
                figures_[m][i] + (Stride() == 2 && add_reverse ? figures_[m][i + 1] : 0));
      }
    }
  }

  template <typename Visitor>
  void ForEachSum(const Visitor& visit) const {
    for (size_t m = 0; m < figures_.size(); ++m) {
      double sum = 0;
      for (const double figure : figures_[m]) sum += figure;
      if (sum > 0) visit(plan_[m][0], sum, plan_[m].size() / Stride());
    }
  }

  const Entry& entry_;
  const Topology& topology_;
  const Plan& plan_;
  const Figures& figures_;
  Result& result_;
  Labels ranks_;
  Labels racks_;
};

}  // namespace

Result BlankResult(const std::string& name, const Entry& entry) {
  const Pattern pattern = entry.pattern;
  return {.name = name,
          .is_latency = entry.model.engine == Engine::kLatency,
          .link = entry.link,
          .is_pairs = pattern == Pattern::kPairwise || pattern == Pattern::kLatency ||
                      pattern == Pattern::kCustom,
          .both_ways = entry.both_ways && entry.link != Link::kHost,
          .is_crowded = pattern >= Pattern::kBisect && pattern <= Pattern::kFullyRandom};
}

void Tabulate(const Entry& entry, const Topology& topology, const Options& options,
              const Plan& plan, const Figures& figures, Result& result) {
  Table table(entry, topology, plan, figures, result);
  const Pattern pattern = entry.pattern;
  if (result.is_pairs) return table.Pairs();
  if (result.is_crowded) return table.Flows();
  if (pattern == Pattern::kGpuToRack)
    return table.GpuToRack(options.rich, options.gpu_to_rack_samples);
  if (pattern == Pattern::kRackToRack) return table.RackToRack();
  if (pattern == Pattern::kAllToOne || pattern == Pattern::kAllFromOne)
    return table.AroundOne(pattern == Pattern::kAllToOne, options.rich);
  if (entry.link == Link::kMulticast)
    return table.Multicast(pattern == Pattern::kEachAtOnce, options.rich);
  if (entry.link == Link::kNetwork) return table.Nodes();
  table.PerGpu(pattern == Pattern::kEachAtOnce);
}

void KeepUnshared(std::vector<Sample>& samples) {
  std::map<Place, int> sent;
  std::map<Place, int> received;
  for (const Sample& sample : samples) {
    ++sent[sample.from];
    ++received[sample.to];
  }
  // A port that also carries the other direction is a little slower, so all must be alike in that.
  std::erase_if(samples, [&](const Sample& sample) {
    return sent[sample.from] != 1 || received[sample.to] != 1 || received[sample.from] != 1 ||
           sent[sample.to] != 1;
  });
}

}  // namespace heddle::fabric
