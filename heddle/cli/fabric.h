#pragma once

// What `heddle fabric` shares with its commands for saved results.

#include "heddle/cli/command.h"
#include "heddle/fabric/report.h"

namespace heddle::cli {

Option ExpectOption(std::optional<double>& rate);
Option ExpectGpusOption(std::optional<int>& count);

// The forms of a report that were asked for, beside the usual text and the JSON.
struct FabricOutputs {
  bool one_line = false;
  Path prometheus;
  Path html;

  void AddOptionsTo(std::vector<Option>& options);
  void Declare(RunFiles& files) const;
  void Write(const fabric::Report& report, Console& console) const;
};

// Prints the diagnosis, and writes the files that were asked for.
void PublishFabric(const fabric::Report& report, const FabricOutputs& outputs, Console& console);
int StatusOf(const fabric::Diagnosis& diagnosis);

// diagnose, compare and plot.
std::vector<Subcommand> FabricFileCommands();

}  // namespace heddle::cli
