#include "heddle/report/html.h"

#include <fmt/format.h>

#include "heddle/core/text.h"

namespace heddle {
namespace {

constexpr std::string_view kStyle = R"(
body{font:15px/1.45 system-ui,sans-serif;max-width:72em;margin:2em auto;padding:0 1em;color:#1c2430;background:#fff}
h1{font-size:1.5em}
h2{font-size:1.15em;margin-top:2em}
pre{white-space:pre-wrap}
.fine{color:#1b7a3d}
.fault{color:#b3261e}
.untested{color:#8a5a00}
th{text-align:left;font-weight:500;color:#5a6575;padding-right:1.5em;vertical-align:top;white-space:nowrap}
td{font-family:ui-monospace,monospace;font-size:.9em;overflow-wrap:anywhere;padding-right:1.2em}
figure{display:inline-block;max-width:100%;margin:1em 1em 0 0}
figcaption{font-size:.9em;color:#5a6575}
.key{display:inline-block;width:1em;height:1em;margin:0 .3em 0 1em;vertical-align:-.15em}
.chart svg{display:block;max-width:100%;height:auto;margin-top:2em}
figure .chart svg{margin:0}
#tip{position:fixed;white-space:pre;padding:.4em .6em;background:#1c2430;color:#fff;font-size:.85em;pointer-events:none}
)";

// A title for each of a million cells would be too heavy, so the page looks values up.
constexpr std::string_view kHoverScript = R"(
const tip = document.getElementById('tip');
for (const chart of document.querySelectorAll('[data-values]')) {
  const data = chart.dataset;
  const [x, y, width, height, whole] = data.area.split(' ').map(Number);
  const rows = data.rows.split('\n'), columns = data.columns.split('\n');
  const words = new Map(data.words.split('\n').map(line => line.split('\t'))
      .map(([value, word]) => [Math.fround(value), word]));
  let values;
  chart.onpointerleave = () => { tip.hidden = true; };
  chart.onpointermove = event => {
    values ??= new Float32Array(Uint8Array.from(atob(data.values), c => c.charCodeAt(0)).buffer);
    const box = chart.firstElementChild.getBoundingClientRect(), scale = whole / box.width;
    const column = Math.floor(((event.clientX - box.left) * scale - x) / width * columns.length);
    const row = Math.floor(((event.clientY - box.top) * scale - y) / height * rows.length);
    tip.hidden = row < 0 || row >= rows.length || column < 0 || column >= columns.length;
    if (tip.hidden) return;
    const value = values[row * columns.length + column];
    const figure = (value < 1e6 ? value.toFixed(2) : value.toExponential(2)) + ' ' + data.unit;
    const said = value > 0 ? words.get(value) ?? figure : data.notPositive;
    tip.textContent = [said, rows[row], columns[column]].filter(Boolean).join('\n');
    tip.style.left = Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)) + 'px';
    tip.style.top = event.clientY + 14 + 'px';
  };
}
)";

std::string AttributeOfLines(std::vector<std::string> lines) {
  for (std::string& line : lines) line = ReplaceAll(line, "\n", " ");
  return EscapeHtml(Join(lines, "\n"));
}

}  // namespace

std::string EscapeHtml(std::string_view text) {
  std::string escaped;
  for (const char c : Printable(text))
    escaped += Contains("<>&\"'", {&c, 1}) ? fmt::format("&#{};", int{c}) : std::string(1, c);
  return escaped;
}

std::string HtmlPage(const PageHeading& heading, std::string_view body) {
  constexpr std::string_view kClasses[] = {"fine", "fault", "untested"};
  // RunFiles knows an earlier report by the place of the title.
  return fmt::format(
      R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'nonce-{nonce}'">
<title>heddle {command}: {verdict}</title><style>{style}</style>
<h1>heddle {command}: <span class="{outcome}">{verdict}</span></h1>
{body}<div id="tip" hidden></div><script nonce="{nonce}">{script}</script></html>
)",
      fmt::arg("nonce", Fingerprint(body)), fmt::arg("command", heading.command),
      fmt::arg("verdict", EscapeHtml(heading.verdict)), fmt::arg("style", kStyle),
      fmt::arg("outcome", kClasses[static_cast<int>(heading.outcome)]), fmt::arg("body", body),
      fmt::arg("script", kHoverScript));
}

std::string HtmlTable(const std::vector<TableRow>& rows) {
  std::string html = "<table>";
  for (const TableRow& row : rows) {
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i)
      html += fmt::format("<{0}>{1}</{0}>", i == 0 ? "th" : "td", EscapeHtml(row[i]));
    html += "</tr>";
  }
  return html + "</table>\n";
}

std::string HtmlKey(Colour colour, std::string_view meaning) {
  return fmt::format(R"(<span class="key" style="background:#{:06x}"></span>{})", colour,
                     EscapeHtml(meaning));
}

std::string HtmlChart(const Picture& picture, const HoverValues& hover) {
  std::vector<std::string> words;
  for (const auto& [value, word] : hover.words) words.push_back(fmt::format("{}\t{}", value, word));
  const std::string_view bytes(reinterpret_cast<const char*>(hover.values.data()),
                               hover.values.size() * sizeof(float));
  return fmt::format(
      R"(<div class="chart" data-area="{} {} {} {} {}" data-unit="{}" data-not-positive="{}" data-words="{}" data-rows="{}" data-columns="{}" data-values="{}">{}</div>)",
      hover.area.x, hover.area.y, hover.area.width, hover.area.height, picture.width,
      EscapeHtml(hover.unit), EscapeHtml(hover.not_positive), AttributeOfLines(words),
      AttributeOfLines(hover.rows), AttributeOfLines(hover.columns), Base64(bytes), ToSvg(picture));
}

}  // namespace heddle
