#include "heddle/device/stream.h"

#include <algorithm>
#include <vector>

namespace heddle {

void EnqueueJointly(Stream& leader, std::span<Stream* const> others,
                    const std::function<void()>& enqueue) {
  std::vector<Stream*> followers(others.begin(), others.end());
  std::erase(followers, &leader);
  std::sort(followers.begin(), followers.end());
  followers.erase(std::unique(followers.begin(), followers.end()), followers.end());

  for (Stream* follower : followers) leader.Wait(follower->Record());
  enqueue();
  if (followers.empty()) return;
  const EventPtr done = leader.Record();
  for (Stream* follower : followers) follower->Wait(done);
}

}  // namespace heddle
