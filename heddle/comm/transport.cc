#include "heddle/comm/transport.h"

#include <fmt/format.h>

#include <cstdlib>
#include <set>

#include "heddle/comm/collectives.h"
#include "heddle/comm/nccl_transport.h"
#include "heddle/comm/world.h"
#include "heddle/core/error.h"
#include "heddle/kernels/copy.h"

namespace heddle::comm {
namespace {

class HostTransport final : public Transport {
 public:
  explicit HostTransport(bool crosses_processes) : crosses_processes_(crosses_processes) {}

  std::string name() const override { return crosses_processes_ ? "MPI" : "copies"; }

  void SendReceive(const std::string& call, const std::vector<Message>& messages) override {
    std::vector<World::Message> sends;
    std::vector<World::Message> receives;
    std::vector<Tensor> sent;
    std::vector<Message> arrivals;
    const auto for_mpi = [](const Tensor& peer, const Tensor& buffer) {
      return World::Message{ProcessOf(peer.gpu().device()),
                            {buffer.data(), static_cast<size_t>(buffer.bytes())}};
    };
    const auto is_on_cpu = [](const Tensor& tensor) {
      tensor.gpu().stream().Synchronize();
      return tensor.gpu().device().kind() == DeviceKind::kCpu;
    };
    for (const auto& [from, to] : messages) {
      if (from.gpu().is_remote() == to.gpu().is_remote()) {
        Copy(from, to);
      } else if (to.gpu().is_remote()) {
        sends.push_back(
            for_mpi(to, sent.emplace_back(is_on_cpu(from) ? from : To(from, LogicalGpu::Host()))));
      } else if (is_on_cpu(to)) {
        receives.push_back(for_mpi(from, to));
      } else {
        arrivals.push_back({Tensor(LogicalGpu::Host(), to.shape(), to.dtype()), to});
        receives.push_back(for_mpi(from, arrivals.back().from));
      }
    }
    if (crosses_processes_) World::Get().Exchange(call, sends, receives);
    for (const auto& [from, to] : arrivals) Copy(from, to);
  }

 private:
  bool crosses_processes_;
};

bool IsHostForced() {
  const char* choice = std::getenv("HEDDLE_TRANSPORT");
  if (choice == nullptr || *choice == 0) return false;
  if (choice == std::string_view("host")) return true;
  throw UsageError(fmt::format("HEDDLE_TRANSPORT is '{}'. Say host, or leave it unset.", choice));
}

}  // namespace

bool AreDistinctGpus(const Devices& devices) {
  const bool several = AnyRemote(devices);
  std::set<std::string> places;
  for (const Device* device : devices) {
    if (device->kind() != DeviceKind::kCuda) return false;
    places.insert((several ? World::Get().member(ProcessOf(*device)).nccl_host : "") + "/" +
                  device->info().pci);
  }
  return places.size() == devices.size();
}

Transport& TransportAmong(const Devices& devices) {
  static HostTransport within(false);
  static HostTransport between(true);
  if (!IsHostForced() && AreDistinctGpus(devices)) return NcclAmong(devices);
  return AnyRemote(devices) ? between : within;
}

double TimeAllReduces(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                      int count) {
  Devices devices;
  for (const Tensor& input : inputs) devices.push_back(&input.gpu().device());
  if (AreDistinctGpus(devices)) return TimeNcclAllReduces(devices, inputs, outputs, count);
  double start = 0;
  for (int i = 0; i <= count; ++i) {
    AllReduce(inputs, outputs);
    for (const Tensor& output : outputs) output.gpu().stream().Synchronize();
    if (i == 0) start = Now();
  }
  return Now() - start;
}

}  // namespace heddle::comm
