#pragma once

#include <list>
#include <optional>
#include <string>

#include "heddle/core/channel.h"
#include "heddle/job/activity.h"
#include "heddle/launch/launch.h"
#include "heddle/launch/relay.h"
#include "heddle/pyhost/host.h"

namespace heddle::launch {

// The launcher's side of one rank: its process, and its connections to that.
struct RankProcess {
  RankProcess(int own, Channel connection) : rank(own), lane(std::move(connection)) {}

  // Has the fork server run the script after `prelude`, with its output led where `options` says.
  void Start(const Options& options, const std::string& prelude);

  int rank;
  Channel lane;                    // To the fork server, which reports the rank's end on it.
  std::optional<Channel> channel;  // To the rank itself, until that closes it.
  std::list<Relay> relays;
  std::optional<pyhost::Script> script;
  std::optional<ExitStatus> status;
  std::optional<job::Activity> exception;  // That ended the script.
};

}  // namespace heddle::launch
