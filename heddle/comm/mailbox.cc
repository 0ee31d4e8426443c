#include "heddle/comm/mailbox.h"

#include <climits>
#include <set>

#include "heddle/core/channel.h"
#include "heddle/core/error.h"

namespace heddle::comm {
namespace {

constexpr int kLetterTag = 0;

}  // namespace

void Mailbox::Post(int to, const Letter& letter) {
  std::string bytes = PackFields(letter);
  if (bytes.size() > INT_MAX) throw UsageError("a message between processes exceeds 2 GiB");
  Envelope& envelope = outgoing_.emplace_back(Envelope{to, std::move(bytes)});
  envelope.request = mpi_.StartSend(envelope.bytes.data(), static_cast<int>(envelope.bytes.size()),
                                    to, kLetterTag);
}

void Mailbox::Deliver(const std::function<void(int, Letter)>& receive) {
  while (const auto arrival = mpi_.Probe(kLetterTag)) {
    Envelope& envelope =
        incoming_.emplace_back(Envelope{arrival->from, std::string(arrival->bytes, '\0')});
    envelope.request =
        mpi_.StartReceive(envelope.bytes.data(), arrival->bytes, arrival->from, kLetterTag);
  }
  outgoing_.remove_if([&](Envelope& envelope) { return mpi_.IsDone(envelope.request); });
  std::set<int> held_up;
  for (auto envelope = incoming_.begin(); envelope != incoming_.end();) {
    if (held_up.contains(envelope->peer) || !mpi_.IsDone(envelope->request)) {
      held_up.insert(envelope++->peer);
      continue;
    }
    const Envelope whole = std::move(*envelope);
    envelope = incoming_.erase(envelope);
    receive(whole.peer, UnpackFields(whole.bytes).value());
  }
}

}  // namespace heddle::comm
