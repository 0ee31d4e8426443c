#include "heddle/launch/fork_servers.h"

#include <algorithm>
#include <cstdlib>

#include "heddle/core/machine.h"

namespace heddle::launch {
namespace {

constexpr double kImportSeconds = 300;
// Each imports PyTorch, which takes a core for seconds and a few hundred MB.
constexpr int kMostServers = 4;

bool IsHashSeedFixed() {
  const char* seed = std::getenv("PYTHONHASHSEED");
  return seed != nullptr && *seed != 0 && std::string_view(seed) != "random";
}

}  // namespace

ForkServers::ForkServers(const Command& python, const std::vector<std::string>& modules,
                         int ranks) {
  const int count =
      IsHashSeedFixed() ? 1 : std::min(ranks, std::clamp(UsableCores(), 2, kMostServers));
  for (int i = 0; i < count; ++i) hosts_.emplace_back(python, modules);
  const Deadline deadline = Deadline::After(kImportSeconds);
  for (pyhost::Host& host : hosts_) host.AwaitImports(deadline);
}

// By the sum of the rank's digits, so that groups with a stride, such as ranks 0 and 4, mix too.
Channel ForkServers::OpenLane(int rank) {
  const int count = static_cast<int>(hosts_.size());
  int sum = 0;
  for (; rank > 0 && count > 1; rank /= count) sum += rank % count;
  return std::next(hosts_.begin(), sum % count)->OpenLane();
}

}  // namespace heddle::launch
