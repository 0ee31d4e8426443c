#pragma once

#include <span>
#include <string>

#include "heddle/core/dtype.h"
#include "heddle/device/logical_gpu.h"
#include "heddle/mesh/plan.h"
#include "heddle/report/style.h"

namespace heddle {

// A row for each rank, with its device if `gpus` are given. Ranks after the first `most` are
// only counted.
std::string FormatSlices(const Layout& layout, std::span<const LogicalGpu> gpus = {},
                         int most = MeshShape::kMaxRanks);

// The tensor as a grid over two of its dims, each cell naming the ranks that hold it.
std::string DrawSlices(const Layout& layout, const Style& style);

// A row for each collective, with the bytes that it brings the busiest rank.
std::string FormatPlan(const Plan& plan, const MeshShape& mesh, DType dtype);

// The report of `heddle mesh`: `layout` is where `plan` leads.
std::string ToJson(const Layout& layout, const Plan& plan, DType dtype);

}  // namespace heddle
