#include "heddle/launch/rank_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

namespace heddle::launch {

void RankProcess::Start(const Options& options, const std::string& prelude) {
  auto [ours, theirs] = Channel::Pair();
  const Descriptor nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  const bool is_shown =
      options.shown_ranks.empty() || options.shown_ranks.contains(rank % options.ranks_per_node());
  // The rank gets its standard input, output and error, and then its channel.
  std::vector<int> attached{fcntl(STDIN_FILENO, F_GETFD) < 0 ? nowhere.get() : STDIN_FILENO};
  for (const int destination : {options.output, STDERR_FILENO}) {
    if (!is_shown) {
      attached.push_back(nowhere.get());
    } else if (options.label) {
      Relay& relay = relays.emplace_back(fmt::format("[rank {}] ", rank), destination);
      attached.push_back(relay.pipe().write_end().get());
    } else {
      attached.push_back(destination);
    }
  }
  attached.push_back(theirs.descriptor());
  std::vector<std::string> argv{options.script};
  argv.insert(argv.end(), options.arguments.begin(), options.arguments.end());
  script.emplace(lane, std::filesystem::current_path(), argv, prelude, attached);
  for (Relay& relay : relays) relay.pipe().write_end().Close();
  channel = std::move(ours);
}

}  // namespace heddle::launch
