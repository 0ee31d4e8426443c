#include "heddle/report/html.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "heddle/job/activity.h"
#include "heddle/triage/triage.h"

namespace heddle::triage {
namespace {

constexpr int64_t kCallsBefore = 7;
constexpr int64_t kCallsAfter = 3;
constexpr size_t kMostRows = 48;

constexpr std::string_view kStyle =
    "<style>.calls{border-spacing:2px;table-layout:fixed;width:100%}"
    ".calls th{white-space:normal;width:12em;padding-right:.5em;vertical-align:middle}"
    ".calls td{font-size:.72em;text-align:center;padding:.45em .1em}"
    ".map{display:grid;gap:2px;font:.7em/2 ui-monospace,monospace;text-align:center}"
    ".done{background:#dde5ee}.waits{background:#ffd27a}.queued{background:#fff3d9}"
    ".unseen{background:#6b7686;color:#fff}.late{background:#b9a2e8}"
    ".culprit{background:#b3261e;color:#fff}.calls "
    "th.culprit{color:#fff;padding-left:.4em}</style>";

constexpr std::pair<std::string_view, std::string_view> kLegend[] = {
    {"culprit", "culprit"}, {"waits", "waits"},     {"queued", "queued behind a wait"},
    {"done", "completed"},  {"unseen", "no trace"}, {"late", "steadily late"}};

std::string_view LookOf(const Report& report, int rank) {
  if (report.verdict && std::ranges::binary_search(report.verdict->fault.ranks, rank))
    return "culprit";
  if (report.slowness && std::ranges::binary_search(report.slowness->ranks, rank)) return "late";
  if (report.traces.ranks[rank].source <= Source::kUnreadableDump) return "unseen";
  return report.positions[rank].reached.empty() ? "done" : "waits";
}

// One square for each rank.
std::string DrawMap(const Report& report) {
  const auto size = static_cast<int>(report.traces.ranks.size());
  std::string html =
      fmt::format(R"html(<div class="map" style="grid-template-columns:repeat({},1fr)">)html",
                  size <= 1024 ? 32 : 128);
  for (int rank = 0; rank < size; ++rank) {
    html += fmt::format(R"(<span class="{}" title="{}">{}</span>)", LookOf(report, rank),
                        EscapeHtml(report.traces.NameWithHosts({rank})),
                        size <= 1024 ? std::to_string(rank) : "&nbsp;");
  }
  return html + "</div>\n";
}

// The calls around the place where `rank` stands, or around its odd call. With `details` each cell
// says on hover which call it is.
std::string DrawCalls(const Report& report, int rank, bool details) {
  const Traces& traces = report.traces;
  const std::vector<Entry>& entries = traces.ranks[rank].entries;
  const Position& position = report.positions[rank];
  const std::string_view look = LookOf(report, rank);
  auto middle = static_cast<int64_t>(position.front.value_or(entries.size()));
  for (const Place& odd : report.verdict ? report.verdict->odd_calls : std::vector<Place>()) {
    if (odd.rank == rank) middle = static_cast<int64_t>(odd.index);
  }
  std::string html;
  for (int64_t i = middle - kCallsBefore; i <= middle + kCallsAfter; ++i) {
    if (i >= 0 && i < std::ssize(entries)) {
      const Entry& entry = entries[i];
      std::string_view state = entry.is_pending() ? "queued" : "done";
      if (std::ranges::binary_search(position.reached, static_cast<size_t>(i))) state = "waits";
      if (i == middle && look == "culprit") state = look;
      const job::Call call = traces.CallOf(rank, entry);
      const std::string title =
          !details ? ""
                   : fmt::format("rank {}: {} {}", rank,
                                 Describe(call, traces.GroupOf(entry.group)), call.site);
      html += fmt::format(R"(<td class="{}" title="{}">{}<br>{}</td>)", state, EscapeHtml(title),
                          EscapeHtml(call.operation),
                          EscapeHtml(call.site.substr(call.site.rfind('/') + 1)));
    } else if (i == middle && (look == "culprit" || look == "unseen")) {
      const bool is_seen = traces.ranks[rank].source > Source::kUnreadableDump;
      html +=
          fmt::format(R"(<td class="{}">{}</td>)", look, is_seen ? "no further call" : "no trace");
    } else {
      html += "<td></td>";
    }
  }
  return html;
}

// Ranks that look alike share a row, which keeps a large job legible. Culprits come first.
std::string DrawRows(const Report& report) {
  std::map<std::string, std::vector<int>> alike;
  for (int rank = 0; rank < std::ssize(report.traces.ranks); ++rank)
    alike[std::string(LookOf(report, rank)) + DrawCalls(report, rank, false)].push_back(rank);
  std::vector<std::vector<int>> rows;
  for (auto& [look, ranks] : alike) rows.push_back(std::move(ranks));
  std::ranges::sort(rows, {}, [&](const std::vector<int>& ranks) {
    const std::string_view look = LookOf(report, ranks[0]);
    return std::tuple(look != "culprit", look != "late", ranks.size(), ranks[0]);
  });
  std::string html = R"(<table class="calls">)";
  for (size_t row = 0; row < std::min(rows.size(), kMostRows); ++row) {
    const std::string_view look = LookOf(report, rows[row][0]);
    html += fmt::format(
        "<tr><th class=\"{}\">{}</th>{}</tr>\n", look == "culprit" || look == "late" ? look : "",
        EscapeHtml(report.traces.NameWithHosts(rows[row])), DrawCalls(report, rows[row][0], true));
  }
  html += "</table>";
  if (rows.size() > kMostRows)
    html += fmt::format("<p>{} more rows are left out.</p>", rows.size() - kMostRows);
  return html;
}

PageHeading HeadingOf(const Report& report) {
  using enum PageHeading::Outcome;
  if (report.verdict) return {"triage", std::string(Name(report.verdict->fault.kind)), kFault};
  if (report.untested) return {"triage", "cannot tell", kUntested};
  return {"triage", report.slowness ? "slow, but no fault" : "no fault", kFine};
}

}  // namespace

std::string ToHtml(const Report& report) {
  std::string legend;
  for (const auto& [look, meaning] : kLegend)
    legend += fmt::format(R"(<span class="key {}"></span>{})", look, meaning);
  return HtmlPage(
      HeadingOf(report),
      fmt::format("{}<pre>{}</pre><h2>The calls around each rank's position</h2>"
                  "<p>{}</p>{}<h2>All ranks</h2>{}",
                  kStyle, EscapeHtml(ToText(report)), legend, DrawRows(report), DrawMap(report)));
}

}  // namespace heddle::triage
