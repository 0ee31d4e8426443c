#include "heddle/mesh/layout_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/report/json.h"
#include "heddle/report/ranges.h"
#include "heddle/report/table.h"

namespace heddle {
namespace {

constexpr size_t kMostGridRows = 16;
constexpr size_t kMostGridColumns = 8;

// Start and end along a dim; the same for all ranks if the tensor lacks that dim.
using Span = std::pair<int64_t, int64_t>;

Span SpanOf(const Box& box, size_t dim) {
  return dim < box.shape.size() ? Span{box.offset[dim], box.offset[dim] + box.shape[dim]}
                                : Span{0, 1};
}

int64_t BytesOf(const Step& step, DType dtype) {
  return std::min(step.received, INT64_MAX / SizeOf(dtype)) * SizeOf(dtype);
}

std::string FormatSpan(Span span) { return fmt::format("{}:{}", span.first, span.second); }

// The two dims worth drawing, in order: sharded ones first. One beyond the shape stands for none.
std::pair<size_t, size_t> DimsToDraw(const Layout& layout) {
  std::vector<size_t> dims(std::max<size_t>(layout.shape().size(), 2));
  std::iota(dims.begin(), dims.end(), 0);
  std::stable_partition(dims.begin(), dims.end(), [&](size_t dim) {
    return !layout.AxesOf(Placement::Shard(static_cast<int>(dim))).empty();
  });
  return std::minmax(dims[0], dims[1]);
}

}  // namespace

std::string FormatSlices(const Layout& layout, std::span<const LogicalGpu> gpus, int most) {
  const MeshShape& mesh = layout.mesh();
  std::vector<TableRow> rows{
      {"rank", mesh.names().empty() ? "position" : Join(mesh.names(), ","), "slice", "shape"}};
  if (!gpus.empty()) rows[0].emplace_back("device");
  for (int rank = 0; rank < std::min(most, mesh.ranks()); ++rank) {
    const Box box = layout.BoxOf(rank);
    std::vector<std::string> spans;
    for (size_t dim = 0; dim < box.shape.size(); ++dim)
      spans.push_back(FormatSpan(SpanOf(box, dim)));
    rows.push_back({std::to_string(rank), fmt::format("{}", fmt::join(mesh.Coordinates(rank), ",")),
                    NumElements(box.shape) == 0 ? "empty" : "[" + Join(spans, ", ") + "]",
                    FormatShape(box.shape)});
    if (!gpus.empty()) rows.back().push_back(gpus[rank].device().name());
  }
  if (mesh.ranks() > most) rows.push_back({fmt::format("and {} more", mesh.ranks() - most)});
  return FormatTable(rows);
}

std::string DrawSlices(const Layout& layout, const Style& style) {
  const auto [down, across] = DimsToDraw(layout);
  std::map<Span, std::map<Span, Ranges>> holders;
  for (int rank = 0; rank < layout.mesh().ranks(); ++rank) {
    const Box box = layout.BoxOf(rank);
    if (NumElements(box.shape) > 0) Extend(holders[SpanOf(box, down)][SpanOf(box, across)], rank);
  }
  if (holders.empty()) return "The tensor has no elements.\n";

  // Splits of different dims are independent, so every row has the same columns.
  const auto& columns = holders.begin()->second;
  size_t width = 0;
  for (const auto& [row, cells] : holders) {
    for (const auto& [column, ranks] : cells) {
      width = std::max({width, FormatRanges(ranks, 4).size() + 2, FormatSpan(column).size() + 2});
    }
  }
  const auto draw = [&](const std::map<Span, Ranges>& cells, const auto& draw_cell) {
    std::string line;
    size_t drawn = 0;
    for (const auto& [column, ranks] : cells) {
      if (drawn++ == kMostGridColumns)
        return line + fmt::format(" and {} more", cells.size() - kMostGridColumns);
      line += draw_cell(column, ranks);
    }
    return line;
  };

  const size_t ndim = layout.shape().size();
  std::vector<TableRow> rows;
  if (across < ndim) {
    rows.push_back({fmt::format("dim {} \\ {}", down, across),
                    " " + draw(columns, [&](Span span, const Ranges&) {
                      return fmt::format("{:^{}} ", FormatSpan(span), width);
                    })});
  }
  int64_t swatch = 0;
  for (const auto& [row, cells] : holders) {
    if (rows.size() > kMostGridRows) {
      rows.push_back({"...", fmt::format("{} rows in all", holders.size())});
      break;
    }
    rows.push_back({ndim == 0 ? "scalar" : FormatSpan(row),
                    "|" + draw(cells, [&](Span, const Ranges& ranks) {
                      return style.Swatch(swatch++,
                                          fmt::format("{:^{}}", FormatRanges(ranks, 4), width)) +
                             "|";
                    })});
  }
  return FormatStyledTable(rows);
}

std::string FormatPlan(const Plan& plan, const MeshShape& mesh, DType dtype) {
  if (plan.steps.empty()) return "No collective: each rank has what it needs.\n";
  std::vector<TableRow> rows{{"collective", "mesh axes", "ranks a group",
                              fmt::format("received a rank, in {}", Name(dtype))}};
  for (const Step& step : plan.steps) {
    std::vector<std::string> axes;
    for (const MeshAxis axis : step.axes)
      axes.push_back(mesh.names().empty() ? std::to_string(axis.index) : mesh.names()[axis.index]);
    rows.push_back({fmt::format("{}{}", Name(step.op),
                                step.reduces() ? fmt::format(" ({})", Name(plan.reduction)) : ""),
                    Join(axes, ","), std::to_string(mesh.Group(step.axes, 0).size()),
                    FormatBytes(BytesOf(step, dtype))});
  }
  return FormatTable(rows);
}

std::string ToJson(const Layout& layout, const Plan& plan, DType dtype) {
  Json report = NewJsonReport("mesh");
  report["mesh"] = layout.mesh().sizes();
  report["shape"] = layout.shape();
  report["placements"] = FormatPlacements(layout.placements());
  for (int rank = 0; rank < layout.mesh().ranks(); ++rank) {
    const Box box = layout.BoxOf(rank);
    report["ranks"].push_back({{"rank", rank}, {"offset", box.offset}, {"shape", box.shape}});
  }
  report["dtype"] = Name(dtype);
  report["steps"] = Json::array();
  for (const Step& step : plan.steps) {
    Json& entry = report["steps"].emplace_back(Json{{"op", Name(step.op)}});
    for (const MeshAxis axis : step.axes) entry["mesh_dims"].push_back(axis.index);
    if (step.reduces()) entry["reduce"] = Name(plan.reduction);
    entry["bytes_per_rank"] = BytesOf(step, dtype);
  }
  return DumpJson(report);
}

}  // namespace heddle
