#pragma once

#include "heddle/check/options.h"
#include "heddle/check/report.h"
#include "heddle/cli/command.h"

namespace heddle::cli {

// The flags that describe a kernel and how to check it.
std::vector<Option> KernelOptions(CheckOptions& options);
// Those that give a reference in Python, and the interpreter.
std::vector<Option> ReferenceOptions(CheckOptions& options);

Option ToleranceOption(const std::string& name, std::optional<double>& value);

// Shows the report of `check` or `diff`, writes `html` unless that is empty, and returns the exit
// status.
template <typename Report>
int Publish(const Report& report, const Path& html, Console& console) {
  if (!html.empty()) console.files().Write(html, ToHtml(report));
  console.Report(ToText(report, console.style()), ToJson(report));
  return report.passed() ? kNothingFound : kFaultFound;
}

}  // namespace heddle::cli
