#include "heddle/comm/transport.h"

#include <fmt/format.h>

#include <cstdlib>
#include <set>

#include "heddle/comm/world.h"
#include "heddle/core/error.h"
#include "heddle/kernels/copy.h"

namespace heddle::comm {
namespace {

class HostTransport final : public Transport {
 public:
  explicit HostTransport(bool crosses_processes) : crosses_processes_(crosses_processes) {}

  std::string name() const override { return crosses_processes_ ? "MPI" : "copies"; }

  void Carry(const std::string& call, const std::vector<Parcel>& parcels) override {
    std::vector<World::Message> sends;
    std::vector<World::Message> receives;
    std::vector<Tensor> sent;
    std::vector<Parcel> arrivals;
    const auto message = [](const Tensor& peer, const Tensor& buffer) {
      return World::Message{ProcessOf(peer.gpu().device()),
                            {buffer.data(), static_cast<size_t>(buffer.bytes())}};
    };
    const auto is_on_cpu = [](const Tensor& tensor) {
      tensor.gpu().stream().Synchronize();
      return tensor.gpu().device().kind() == DeviceKind::kCpu;
    };
    for (const auto& [from, to] : parcels) {
      if (from.gpu().is_remote() == to.gpu().is_remote()) {
        Copy(from, to);
      } else if (to.gpu().is_remote()) {
        sends.push_back(
            message(to, sent.emplace_back(is_on_cpu(from) ? from : To(from, LogicalGpu::Host()))));
      } else if (is_on_cpu(to)) {
        receives.push_back(message(from, to));
      } else {
        arrivals.push_back({Tensor(LogicalGpu::Host(), to.shape(), to.dtype()), to});
        receives.push_back(message(from, arrivals.back().from));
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

bool AreDistinctGpus(const Sites& sites) {
  const bool several = AnyRemote(sites);
  std::set<std::string> places;
  for (const Device* site : sites) {
    if (site->kind() != DeviceKind::kCuda) return false;
    places.insert((several ? World::Get().member(ProcessOf(*site)).nccl_host : "") + "/" +
                  site->info().pci);
  }
  return places.size() == sites.size();
}

Transport& TransportAmong(const Sites& sites) {
  static HostTransport within(false);
  static HostTransport between(true);
  if (!IsHostForced() && AreDistinctGpus(sites)) return NcclAmong(sites);
  return AnyRemote(sites) ? between : within;
}

}  // namespace heddle::comm
