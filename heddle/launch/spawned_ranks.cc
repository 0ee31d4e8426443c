#include "heddle/launch/spawned_ranks.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "heddle/core/error.h"
#include "heddle/core/machine.h"

namespace heddle::launch {

SpawnedRanks::SpawnedRanks(const Path& scratch)
    : scratch_(scratch), listener_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  // The folder's own path may be too long for a socket's.
  const Descriptor folder(open(scratch.c_str(), O_PATH | O_CLOEXEC));
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("/proc/self/fd/{}/launcher", folder.get())
      .copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0)
    throw Error(
        fmt::format("cannot make a socket in {}: {}", scratch.string(), std::strerror(errno)));
}

void SpawnedRanks::Accept() {
  // Workers that load data come and go for as long as the job runs.
  members_.remove_if([](const Member& one) { return !one.channel && one.rank == kNoRank; });
  Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(accepted.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;
  members_.push_back({{.channel = Channel(std::move(accepted))}, peer.pid});
}

bool SpawnedRanks::Admit(Connection& member, int rank, int ranks) {
  if (rank < 0 || rank >= ranks)
    throw UsageError(fmt::format("a process asks to be rank {} of {}", rank, ranks));
  const bool begins_job = ranks != ranks_ || std::ranges::count(members_, rank, &Member::rank) > 0;
  if (begins_job) {
    for (Member& earlier : members_) {
      if (earlier.rank != kNoRank && IsAlive(earlier.pid)) {
        throw UsageError(fmt::format(
            "a process asks to be rank {} of {} while rank {} of {} still runs, and heddle serves "
            "one job at a time",
            rank, ranks, earlier.rank, ranks_));
      }
      earlier.rank = kNoRank;
      earlier.exception.reset();
    }
    ++jobs_;
    ranks_ = ranks;
    std::filesystem::create_directory(folder());
  }
  member.rank = rank;
  return begins_job;
}

void SpawnedRanks::NoteDeaths(Board& board) {
  for (const Member& member : members_) {
    if (member.rank == kNoRank || IsAlive(member.pid)) continue;
    std::unique_lock guard(board);
    const bool is_news = board.slot(member.rank).end == RankEnd::kNotYet;
    guard.unlock();
    if (is_news) board.NoteEnd(member.rank, RankEnd::kKilled, "died");
  }
}

}  // namespace heddle::launch
