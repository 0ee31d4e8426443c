#pragma once

#include <list>
#include <optional>
#include <string>

#include "heddle/core/channel.h"
#include "heddle/launch/connection.h"
#include "heddle/launch/launch.h"
#include "heddle/launch/relay.h"
#include "heddle/pyhost/host.h"

namespace heddle::launch {

// A process that the launcher has started: a rank, or a script that spawns its own.
struct RankProcess : Connection {
  RankProcess(int own, Channel connection) : Connection{own}, lane(std::move(connection)) {}

  // Has the fork server run the script after `prelude`, with its output led where `options` says.
  void Start(const Options& options, const std::string& prelude);

  Channel lane;  // To the fork server, which reports the process's end on it.
  std::list<Relay> relays;
  std::optional<pyhost::Script> script;
  std::optional<ExitStatus> status;
};

}  // namespace heddle::launch
