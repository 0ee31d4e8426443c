#include "heddle/comm/mailbox.h"

#include <climits>
#include <set>

#include "heddle/core/channel.h"
#include "heddle/core/error.h"

namespace heddle::comm {
namespace {

constexpr int kMessageTag = 0;

}  // namespace

void Mailbox::Send(int to, const Message& message) {
  std::string bytes = PackFields(message);
  if (bytes.size() > INT_MAX) throw UsageError("a message between processes exceeds 2 GiB");
  InFlight& pending = outgoing_.emplace_back(InFlight{to, std::move(bytes)});
  pending.request =
      mpi_.StartSend(pending.bytes.data(), static_cast<int>(pending.bytes.size()), to, kMessageTag);
}

void Mailbox::Poll(const std::function<void(int, Message)>& receive) {
  while (const auto arrival = mpi_.Probe(kMessageTag)) {
    InFlight& pending =
        incoming_.emplace_back(InFlight{arrival->from, std::string(arrival->bytes, '\0')});
    pending.request =
        mpi_.StartReceive(pending.bytes.data(), arrival->bytes, arrival->from, kMessageTag);
  }
  outgoing_.remove_if([&](InFlight& pending) { return mpi_.IsDone(pending.request); });
  std::set<int> held_up;
  for (auto pending = incoming_.begin(); pending != incoming_.end();) {
    if (held_up.contains(pending->peer) || !mpi_.IsDone(pending->request)) {
      held_up.insert(pending->peer);
      ++pending;
      continue;
    }
    const InFlight whole = std::move(*pending);
    pending = incoming_.erase(pending);
    receive(whole.peer, UnpackFields(whole.bytes).value());
  }
}

}  // namespace heddle::comm
