#pragma once

// What `heddle fabric` shares with its commands for saved results.

#include "heddle/cli/command.h"
#include "heddle/fabric/report.h"

namespace heddle::cli {

Option ExpectOption(std::optional<double>& rate);
Option PrometheusOption(Path& file);

// Prints the diagnosis, and writes the files that were asked for.
void PublishFabric(const fabric::Report& report, const Path& prometheus, Console& console);
int StatusOf(const fabric::Report& report);

// diagnose, compare and plot.
std::vector<Subcommand> FabricFileCommands();

}  // namespace heddle::cli
