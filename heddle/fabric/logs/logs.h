#pragma once

// Readers of other tools' output. Each adds to a report, and throws UsageError for what it cannot
// make sense of.

#include <span>

#include "heddle/fabric/logs/lines.h"
#include "heddle/fabric/report.h"

namespace heddle::fabric {

using Lines = std::span<const Line>;

// nvloom's and nvbandwidth's, which both begin a testcase with "Running".
void ReadTestcaseLog(Lines lines, Report& report);
void ReadP2pLog(Lines lines, Report& report);
// CSV, or a table with blanks or bars.
void ReadMatrix(Lines lines, Report& report);
void ReadJson(std::string_view text, Report& report);

// What they share.

// Reads a header and the labelled rows under it into `result`, and drops them from `lines`.
void ReadTable(Lines& lines, Result& result, Report& report);

// Makes sure that the report has this GPU.
Gpu& GpuOf(Report& report, int rank);

// "Process 0 (n0): device 0: NVIDIA GB200 (00000008:01:00); rackGuid: RA", "Device 0: ..." and the
// like. Returns false for any other line.
bool ReadGpuLine(std::string_view line, Report& report);

// These take the result's rows and columns for GPUs, in order, and add it to the report.
void AddPairs(Result result, bool rows_are_sources, Report& report);
// One figure for each GPU, in a row or a column. `from` and `to` are kGpu for that GPU.
void AddPerGpu(Result result, Place::Kind from, Place::Kind to, Report& report);
// Columns name racks.
void AddGpuToRack(Result result, Report& report);
// By what its name says.
void AddNvbandwidthResult(Result result, Report& report);
// A matrix with no more than its shape and labels to go by.
void AddPlainMatrix(Result result, Report& report);

}  // namespace heddle::fabric
