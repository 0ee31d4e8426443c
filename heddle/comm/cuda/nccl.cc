// NCCL is opened on first use, so the program starts without it. nccl.h gives only the types.

#include <fmt/format.h>
#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "heddle/comm/detached_thread.h"
#include "heddle/comm/nccl_transport.h"
#include "heddle/comm/world.h"
#include "heddle/core/error.h"
#include "heddle/core/shared_library.h"

namespace heddle::comm {
namespace {

// Sums of 16-bit floats are left out, since NCCL rounds them at every step.
std::optional<ncclDataType_t> SummableType(DType dtype) {
  const std::map<DType, ncclDataType_t> types{{DType::kI32, ncclInt32},
                                              {DType::kI64, ncclInt64},
                                              {DType::kF32, ncclFloat32},
                                              {DType::kF64, ncclFloat64}};
  return types.contains(dtype) ? std::optional(types.at(dtype)) : std::nullopt;
}

const SharedLibrary& Library() {
  static const SharedLibrary kLibrary = [] {
    const char* chosen = std::getenv("HEDDLE_NCCL_LIBRARY");
    try {
      return SharedLibrary(chosen ? chosen : "libnccl.so.2");
    } catch (const UsageError& error) {
      throw DeviceError(
          fmt::format("NCCL could not be opened ({}). Name it in HEDDLE_NCCL_LIBRARY, or set "
                      "HEDDLE_TRANSPORT=host to go through host memory.",
                      error.what()));
    }
  }();
  return kLibrary;
}

// The library's function of that name, with the type that nccl.h declares for it.
#define HEDDLE_NCCL_FUNCTION(name) Library().Require<decltype(name)>(#name)

void Check(ncclResult_t result, const char* what) {
  if (result == ncclSuccess) return;
  throw DeviceError(fmt::format("{}: {}. NCCL_DEBUG=WARN tells more.", what,
                                HEDDLE_NCCL_FUNCTION(ncclGetErrorString)(result)));
}

// Calls it, and throws DeviceError if it fails.
#define HEDDLE_NCCL(name, ...) Check(HEDDLE_NCCL_FUNCTION(name)(__VA_ARGS__), #name)

// It lives as long as the process, so an abandoned DetachedThread may still refer to it.
class NcclTransport final : public Transport {
 public:
  explicit NcclTransport(const Devices& devices)
      : devices_(devices), communicators_(devices.size()) {
    for (size_t rank = 0; rank < devices.size(); ++rank) {
      rank_of_[devices[rank]] = static_cast<int>(rank);
      if (!devices[rank]->info().process) own_ranks_.push_back(static_cast<int>(rank));
    }
  }

  std::string name() const override { return "NCCL"; }

  void SendReceive(const std::string& call, const std::vector<Message>& messages) override {
    RunGroup(call, [this, messages] {
      for (const auto& [from, to] : messages) {
        const auto bytes = static_cast<size_t>(from.bytes());
        if (!from.gpu().is_remote())
          HEDDLE_NCCL(ncclSend, from.data(), bytes, ncclInt8, RankOf(to), CommunicatorOf(from),
                      StreamOf(from));
        if (!to.gpu().is_remote())
          HEDDLE_NCCL(ncclRecv, to.data(), bytes, ncclInt8, RankOf(from), CommunicatorOf(to),
                      StreamOf(to));
      }
    });
  }

  bool Sum(const std::string& call, const std::vector<Tensor>& terms) override {
    if (!SummableType(terms[0].dtype())) return false;
    RunGroup(call, [this, terms] { EnqueueSum(terms, terms); });
    return true;
  }

  double Time(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, int count) {
    const auto marks = std::make_shared<std::vector<EventPtr>>();
    RunGroup("timing all-reduces", [=, this] {
      for (int i = 0; i <= count; ++i) {
        EnqueueSum(inputs, outputs);
        // Work reaches the stream when its group ends.
        HEDDLE_NCCL(ncclGroupEnd);
        if (i == 0 || i == count)
          marks->push_back(StagingGpu(*devices_[own_ranks_[0]]).stream().RecordTimed());
        HEDDLE_NCCL(ncclGroupStart);
      }
    });
    return marks->back()->SecondsSince(*marks->front());
  }

 private:
  int RankOf(const Tensor& tensor) const { return rank_of_.at(&tensor.gpu().device()); }
  ncclComm_t CommunicatorOf(const Tensor& tensor) const { return communicators_[RankOf(tensor)]; }
  // Also makes the device current, which is harmless on the thread that Enqueue starts.
  static cudaStream_t StreamOf(const Tensor& tensor) {
    return static_cast<cudaStream_t>(tensor.gpu().stream().NativeHandle());
  }

  void EnqueueSum(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& term = inputs[i];
      if (term.gpu().is_remote()) continue;
      HEDDLE_NCCL(ncclAllReduce, term.data(), outputs[i].data(), static_cast<size_t>(term.numel()),
                  SummableType(term.dtype()).value(), ncclSum, CommunicatorOf(term),
                  StreamOf(term));
    }
  }

  void Await(const std::string& call, const std::function<bool()>& done) const {
    if (AnyRemote(devices_)) return World::Get().Await(call, ProcessesOf(devices_), done);
    if (!PollUntil(done, Deadline::After(DefaultTimeout())))
      throw TimeoutError(call + " has not ended in time");
  }

  void Enqueue(const std::string& call, const std::function<void()>& calls) const {
    DetachedThread thread([calls] {
      HEDDLE_NCCL(ncclGroupStart);
      calls();
      HEDDLE_NCCL(ncclGroupEnd);
    });
    Await(call, [&] { return thread.IsDone(); });
    thread.Finish();
  }

  void Connect(const std::string& call) {
    ncclUniqueId id{};
    const bool leads = !AnyRemote(devices_) || ProcessesOf(devices_)[0] == World::Get().index();
    if (leads) HEDDLE_NCCL(ncclGetUniqueId, &id);
    if (AnyRemote(devices_))
      World::Get()
          .Broadcast(ProcessesOf(devices_), call, {id.internal, sizeof(id)})
          .copy(id.internal, sizeof(id));
    Enqueue(call, [this, id] {
      for (const int rank : own_ranks_) {
        StagingGpu(*devices_[rank]).stream().NativeHandle();  // Makes the device current.
        HEDDLE_NCCL(ncclCommInitRank, &communicators_[rank], static_cast<int>(devices_.size()), id,
                    rank);
      }
    });
    connected_ = true;
  }

  void RunGroup(const std::string& call, const std::function<void()>& calls) {
    const std::lock_guard lock(mutex_);
    if (broken_) throw DeviceError("NCCL has failed before among these GPUs");
    try {
      if (!connected_) Connect(call);
      Enqueue(call, calls);
      for (const int rank : own_ranks_) {
        const EventPtr end = StagingGpu(*devices_[rank]).stream().Record();
        Await(call, [&] {
          ncclResult_t result = ncclSuccess;
          HEDDLE_NCCL(ncclCommGetAsyncError, communicators_[rank], &result);
          Check(result, "NCCL");
          return end->IsDone();
        });
      }
    } catch (const DeviceError& error) {
      Abort();
      if (!AnyRemote(devices_)) throw;
      // A lost connection is most likely a peer's death, which is the better thing to report.
      const Deadline grace = Deadline::After(0.5);
      Await(call, [&] { return grace.expired(); });
      World& world = World::Get();
      world.Fail(
          fmt::format("{} failed in {}: {}", world.Name({world.index()}), call, error.what()),
          {world.index()});
    } catch (...) {
      Abort();
      throw;
    }
  }

  // Ends kernels that spin for a peer, which would keep the process from exiting.
  void Abort() {
    broken_ = true;
    if (!connected_) return;
    const DetachedThread thread([this] {
      for (const int rank : own_ranks_) HEDDLE_NCCL(ncclCommAbort, communicators_[rank]);
    });
    PollUntil([&] { return thread.IsDone(); }, Deadline::After(0.3));
  }

  Devices devices_;
  std::map<Device*, int> rank_of_;
  std::vector<int> own_ranks_;
  std::vector<ncclComm_t> communicators_;
  std::mutex mutex_;
  bool connected_ = false;
  bool broken_ = false;
};

}  // namespace

Transport& NcclAmong(const Devices& devices) {
  static std::mutex mutex;
  static auto& transports = *new std::map<Devices, NcclTransport>;
  const std::lock_guard lock(mutex);
  return transports.try_emplace(devices, devices).first->second;
}

double TimeNcclAllReduces(const Devices& devices, const std::vector<Tensor>& inputs,
                          const std::vector<Tensor>& outputs, int count) {
  return static_cast<NcclTransport&>(NcclAmong(devices)).Time(inputs, outputs, count);
}

std::string DescribeNccl() {
  int version = 0;
  HEDDLE_NCCL(ncclGetVersion, &version);
  return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace heddle::comm
