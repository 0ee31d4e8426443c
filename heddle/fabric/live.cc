// Real copies. A measurement is three steps of the whole processes: owners fill the buffers,
// executors copy, and the destinations' owners check every word.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <tuple>

#include "heddle/comm/transport.h"
#include "heddle/comm/world.h"
#include "heddle/core/error.h"
#include "heddle/fabric/buffers.h"
#include "heddle/fabric/faults.h"
#include "heddle/fabric/inventory.h"

namespace heddle::fabric {
namespace {

constexpr double kDefaultTimeout = 60;

// What one process learned about one copy.
struct Record {
  size_t copy;
  double seconds;
  int to;
  Mismatch mismatch;
  uint32_t expected;
};

std::string Pack(const std::vector<Record>& records) {
  return {reinterpret_cast<const char*>(records.data()), records.size() * sizeof(Record)};
}

std::vector<Record> Unpack(const std::vector<std::string>& parts) {
  std::vector<Record> records;
  for (const std::string& part : parts) {
    for (size_t at = 0; at < part.size(); at += sizeof(Record))
      std::memcpy(&records.emplace_back(), &part[at], sizeof(Record));
  }
  return records;
}

std::unique_ptr<Hardware> OpenHardware(const Options& options) {
  if (options.device == DeviceKind::kCpu) return NewHostHardware(options);
  if (CudaDeviceCount() == 0) {
    throw DeviceError(fmt::format(
        "no GPU can be used, so nothing was measured: {}. To try the tool without one, pass "
        "--simulate 72, or --device cpu to copy between processes.",
        WhyNoCuda()));
  }
  std::vector<Device*> devices{&CudaDevice()};
  if (comm::World::Get().size() > 1)
    return NewCudaHardware(options, {&comm::DeviceForThisProcess()});
  for (int index = 1; index < CudaDeviceCount(); ++index) devices.push_back(&CudaDevice(index));
  return NewCudaHardware(options, devices);
}

class Live final : public Backend {
 public:
  Live(const Options& options, Observer& observer)
      : options_(options),
        hardware_(OpenHardware(options)),
        processes_(static_cast<int>(hardware_->devices().size()), observer),
        inventory_(processes_, *hardware_),
        topology_(inventory_.gpus),
        faults_(options.faults, topology_, false),
        buffers_(std::make_unique<Buffers>(processes_, *hardware_)) {
    hardware_->Join(processes_.first_rank(), processes_.ranks(), inventory_.by_fabric_handles);
  }
  Live(const Live&) = delete;
  Live& operator=(const Live&) = delete;

  ~Live() override {
    if (!in_flight_) return;
    // Copies may still run or hang, and freeing their memory would wait for them.
    std::ignore = buffers_.release();
    hardware_->Abandon();
    std::ignore = hardware_.release();
  }

  void FillHeader(Report& report) const override {
    report.gpus = inventory_.gpus;
    hardware_->AddSettings(report);
    if (comm::World::Get().size() > 1)
      report.settings.emplace_back("Shared by", inventory_.sharing);
  }

  std::string WhyNot(const Copy& copy) const override { return inventory_.WhyNot(copy); }

  std::vector<double> Measure(const Request& request,
                              std::vector<Corruption>& corruptions) override {
    const Measurement& copies = request.copies;

    double bytes = 0;
    for (const Copy& copy : copies)
      bytes +=
          static_cast<double>(copy.bytes) * (copy.engine == Engine::kLatency ? 1 : copy.iterations);
    const std::string path =
        copies.size() > 2 ? "" : fmt::format(", {}->{}", copies[0].from.rank, copies[0].to.rank);
    // As long as slow hardware should need.
    processes_.SetSubject(request.testcase + path, bytes / (IsOnGpus() ? 10e9 : 0.5e9));

    std::vector<double> seconds(copies.size());
    const auto note = [&](const std::vector<Record>& records) {
      for (const Record& record : records) {
        seconds[record.copy] += record.seconds;
        if (record.mismatch.words == 0) continue;
        const Copy& copy = copies[record.copy];
        const bool of_all = copy.engine == Engine::kMulticastSum ||
                            copy.engine == Engine::kAllReduce || (Adds(copy) && copies.size() > 1);
        corruptions.push_back({request.testcase, of_all ? -1 : copy.from.rank, record.to,
                               4 * record.mismatch.first_word, record.expected,
                               record.mismatch.found, record.mismatch.words});
      }
    };
    const bool singly =
        options_.verify_each_pass &&
        std::none_of(copies.begin(), copies.end(), [](const Copy& copy) {
          return copy.engine == Engine::kLatency || copy.engine == Engine::kAllReduce;
        });
    if (copies[0].engine == Engine::kAllReduce) {
      note(AllReduce(copies));
    } else if (singly) {
      for (int pass = 0; pass < copies[0].iterations; ++pass) note(CopyAndVerify(request, true));
    } else {
      note(CopyAndVerify(request, false));
    }
    if (options_.allocator != Allocator::kReuse) Release();

    std::vector<double> figures;
    for (size_t i = 0; i < copies.size(); ++i)
      figures.push_back(
          Figure(copies[i], copies[singly ? 0 : i].iterations, std::max(seconds[i], 1e-9)));
    return figures;
  }

  void Release() override { buffers_->Release(); }

  double Seconds() override {
    return std::stod(
        processes_.Step("reading the clock", [&] { return std::to_string(Now() - start_); })[0]);
  }

 private:
  // The buffers of one copy.
  struct Ends {
    BufferId from;
    std::optional<BufferId> to;
  };

  bool IsOnGpus() const { return inventory_.devices[0]->kind() == DeviceKind::kCuda; }
  int Own(int rank) const { return rank - processes_.first_rank(); }
  static bool Adds(const Copy& copy) { return Job{.engine = copy.engine}.adds(); }

  std::vector<int> GroupOf(const Copy& copy) const {
    std::vector<int> group = topology_.RanksOf(topology_.Node(copy.from.rank));
    if (topology_.Node(copy.to.rank) == topology_.Node(copy.from.rank)) return group;
    for (const int rank : topology_.RanksOf(topology_.Node(copy.to.rank))) group.push_back(rank);
    return group;
  }

  double Figure(const Copy& copy, int passes, double seconds) const {
    if (copy.engine == Engine::kLatency) return 1e9 * seconds / passes;
    const double rate = static_cast<double>(copy.bytes) * passes / seconds / 1e9;
    if (copy.engine != Engine::kAllReduce) return rate;
    // Bus bandwidth, as nccl-tests counts it.
    const auto ranks = static_cast<double>(GroupOf(copy).size());
    return rate * 2 * (ranks - 1) / ranks;
  }

  // Odd, and new for every rank in every measurement.
  uint32_t FactorOf(int rank, int salt = 0) const {
    return static_cast<uint32_t>(RandomWord(measurements_, 8 * rank + salt)) | 1U;
  }

  // Readers of one kind of memory share a source; every destination is a buffer of its own, except
  // that additions meet in one.
  static std::vector<Ends> Assign(const Measurement& copies, BufferUses& uses) {
    std::vector<Ends> ends;
    for (const Copy& copy : copies) {
      const auto owner = [](Endpoint end) {
        return end.memory == Memory::kMulticast ? 0 : end.rank;
      };
      const bool walks = copy.engine == Engine::kLatency;
      Ends& own = ends.emplace_back(
          Ends{{owner(copy.from), copy.from.memory, SourceBytes(copy.bytes), walks ? -2 : -1}});
      uses[own.from].insert(copy.executor());
      if (walks) continue;
      own.to = {owner(copy.to), copy.to.memory, copy.bytes, Adds(copy) ? -3 : 0};
      while (!Adds(copy) && uses.contains(*own.to)) ++own.to->slot;
      uses[*own.to].insert(copy.executor());
    }
    return ends;
  }

  // Calls `visit(rank, data)` for this process's own parts of a buffer.
  template <typename Visitor>
  void ForOwnParts(const BufferId& id, const Visitor& visit) const {
    if (id.memory != Memory::kMulticast) {
      if (processes_.Holds(id.rank)) visit(id.rank, (*buffers_)[id].address());
      return;
    }
    for (int rank = processes_.first_rank(); processes_.Holds(rank); ++rank)
      visit(rank, (*buffers_)[id].replica(Own(rank)));
  }

  // Destinations, and the lines of a latency walk, start as zeros; no source's pattern is that.
  uint32_t FillOf(const BufferId& id, int rank) const {
    return id.slot == -1 ? FactorOf(rank, static_cast<int>(id.memory)) : 0;
  }

  void InjectProcessFaults() const {
    if (measurements_ < 2) return;  // So that there is a finished result to lose.
    if (faults_.killed && processes_.Holds(*faults_.killed)) std::raise(SIGKILL);
    while (faults_.stalled && processes_.Holds(*faults_.stalled)) pause();
  }

  Record Check(const Copy& copy, size_t index, int rank, std::byte* data, uint32_t factor,
               int64_t shift) const {
    if (faults_.Corrupts({copy.from, {rank}})) {
      const uint64_t chance = RandomWord(measurements_, index);
      hardware_->FlipBits(Own(rank), data + chance % (copy.bytes / 4) * 4, 1U << (chance >> 59));
    }
    const Mismatch mismatch = hardware_->Verify(Own(rank), data, copy.bytes, factor, shift);
    return {index, 0, rank, mismatch, WordAt(mismatch.first_word + shift / 4, factor)};
  }

  std::vector<Record> CopyAndVerify(const Request& request, bool one_pass) {
    const Measurement& copies = request.copies;
    ++measurements_;
    BufferUses uses;
    const std::vector<Ends> ends = Assign(copies, uses);
    buffers_->Provide(uses);
    processes_.Step("filling", [&] {
      for (const auto& use : uses) {
        const BufferId& id = use.first;
        ForOwnParts(id, [&](int rank, std::byte* data) {
          hardware_->Fill(Own(rank), data, id.bytes, FillOf(id, rank));
        });
      }
      return "";
    });

    const auto passes = [&](const Copy& copy) { return one_pass ? 1 : copy.iterations; };
    std::vector<Job> jobs;
    std::vector<Record> records;
    std::vector<int> executors;
    for (size_t i = 0; i < copies.size(); ++i) {
      const Copy& copy = copies[i];
      if (!processes_.Holds(copy.executor())) continue;
      jobs.push_back({Own(copy.executor()), copy.engine,
                      ends[i].to ? (*buffers_)[*ends[i].to].address() : nullptr,
                      (*buffers_)[ends[i].from].address(), copy.bytes, passes(copy), !one_pass,
                      copy.from.rank == copy.to.rank && copy.from.memory == Memory::kDevice &&
                          copy.to.memory == Memory::kDevice,
                      copy.to.memory == Memory::kMulticast, request.custom});
      records.push_back({i});
      executors.push_back(copy.executor());
    }
    const auto keep_busy = [&] {
      if (copies.size() > 1 && !one_pass) hardware_->KeepBusy();
    };
    in_flight_ = true;
    processes_.Step(
        "copying",
        [&] {
          InjectProcessFaults();
          hardware_->Start(jobs);
          processes_.AwaitOwn([&] { return hardware_->IsDone() || (keep_busy(), false); },
                              executors);
          return "";
        },
        keep_busy);
    processes_.Step("finishing", [&] {
      const std::vector<double> seconds = hardware_->Finish();
      for (size_t i = 0; i < seconds.size(); ++i) records[i].seconds = seconds[i];
      return "";
    });
    in_flight_ = false;

    std::map<BufferId, std::pair<size_t, uint32_t>>
        expected;  // The first copy into it, and its factor.
    for (size_t i = 0; i < copies.size(); ++i) {
      if (!ends[i].to) continue;
      const bool of_all = copies[i].from.memory == Memory::kMulticast;
      uint32_t& factor = expected.try_emplace(*ends[i].to, i, 0).first->second.second;
      // Additions pile up over the passes, the warm-up included. Any other copy overwrites.
      const int warm_ups = one_pass ? 0 : 1;
      const int terms = Adds(copies[i]) ? passes(copies[i]) + warm_ups : 1;
      for (int rank = of_all ? 0 : copies[i].from.rank;
           rank < (of_all ? processes_.ranks() : copies[i].from.rank + 1); ++rank)
        factor += FillOf(ends[i].from, rank) * terms;
    }
    return Unpack(processes_.Step("verifying", [&] {
      for (const auto& destination : expected) {
        const size_t i = destination.second.first;
        ForOwnParts(destination.first, [&](int rank, std::byte* data) {
          records.push_back(Check(copies[i], i, rank, data, destination.second.second,
                                  Adds(copies[i]) ? 0 : ShiftOf(passes(copies[i]))));
        });
      }
      return Pack(records);
    }));
  }

  std::vector<Record> AllReduce(const Measurement& copies) {
    ++measurements_;
    std::vector<int> group;
    size_t index = 0;
    for (; index < copies.size(); ++index) {
      group = GroupOf(copies[index]);
      if (std::any_of(group.begin(), group.end(), [&](int rank) { return processes_.Holds(rank); }))
        break;
    }
    if (index == copies.size()) group.clear();
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    uint32_t factor = 0;
    processes_.Step("filling", [&] {
      for (const int rank : group) {
        const LogicalGpu& gpu = comm::StagingGpu(*inventory_.devices[rank]);
        for (auto* tensors : {&inputs, &outputs})
          tensors->emplace_back(gpu, Shape{copies[index].bytes / 4}, DType::kI32);
        gpu.stream().Synchronize();
        factor += FactorOf(rank);
        if (processes_.Holds(rank))
          hardware_->Fill(Own(rank), inputs.back().data(), copies[index].bytes, FactorOf(rank));
      }
      return "";
    });
    return Unpack(processes_.Step("all-reducing", [&] {
      InjectProcessFaults();
      std::vector<Record> records;
      if (group.empty()) return Pack(records);
      const double seconds = comm::TimeAllReduces(inputs, outputs, copies[index].iterations);
      for (size_t i = 0; i < group.size(); ++i) {
        if (!processes_.Holds(group[i])) continue;
        records.push_back(Check(copies[index], index, group[i], outputs[i].data(), factor, 0));
        records.back().seconds = seconds / static_cast<double>(group.size());
      }
      return Pack(records);
    }));
  }

  const Options& options_;
  std::unique_ptr<Hardware> hardware_;
  ProcessGroup processes_;
  Inventory inventory_;
  Topology topology_;
  Faults faults_;
  std::unique_ptr<Buffers> buffers_;
  double start_ = Now();
  uint64_t measurements_ = 0;
  bool in_flight_ = false;
};

}  // namespace

std::unique_ptr<Backend> NewLiveBackend(const Options& options, Observer& observer) {
  comm::World::Get().set_timeout(options.timeout.value_or(kDefaultTimeout));
  try {
    return std::make_unique<Live>(options, observer);
  } catch (const Incident& incident) {
    throw DeviceError(incident.what());
  }
}

}  // namespace heddle::fabric
