#include "heddle/report/html.h"

#include <fmt/format.h>

#include "heddle/core/text.h"

namespace heddle {

std::string EscapeHtml(std::string_view text) {
  std::string escaped;
  for (const char c : Printable(text))
    escaped += Contains("<>&\"'", {&c, 1}) ? fmt::format("&#{};", int{c}) : std::string(1, c);
  return escaped;
}

std::string HtmlPage(std::string_view title, std::string_view body, std::string_view script) {
  constexpr std::string_view kStyle =
      "body{font:15px/1.45 system-ui,sans-serif;max-width:72em;margin:2em auto;padding:0 "
      "1em;color:#1c2430;background:#fff}"
      "h1{font-size:1.5em}h2{font-size:1.15em;margin-top:2em}.fail{color:#b3261e}.pass{color:#"
      "1b7a3d}"
      "th{text-align:left;font-weight:500;color:#5a6575;padding-right:1.5em;vertical-align:top;"
      "white-space:nowrap}"
      "td{font-family:ui-monospace,monospace;font-size:.9em;overflow-wrap:anywhere}"
      "figure{display:inline-block;margin:1em 1em 0 0;font-size:.8em;color:#5a6575}"
      "svg{display:block;width:200px;height:130px;background:#e9eef3}.wide "
      "svg{width:min(640px,90vw);height:240px}"
      ".key{display:inline-block;width:1em;height:1em;margin:0 .3em 0 1em;vertical-align:-.15em}"
      ".chart "
      "svg{width:100%;height:auto;margin-top:2em}#tip{position:fixed;white-space:pre;padding:.4em "
      ".6em;"
      "background:#1c2430;color:#fff;font-size:.85em;pointer-events:none}";
  const std::string nonce = Fingerprint(body);
  const std::string allowed =
      script.empty() ? "" : "; img-src data:; script-src 'nonce-" + nonce + "'";
  const std::string ending =
      script.empty() ? "" : fmt::format("<script nonce=\"{}\">{}</script>", nonce, script);
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" "
      "content=\"width=device-width\">\n"
      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
      "'unsafe-inline'{}\">\n"
      "<title>{}</title><style>{}</style>\n{}{}</html>\n",
      allowed, EscapeHtml(title), kStyle, body, ending);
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

std::string HtmlHeatmap(const Heatmap& map, std::string_view caption,
                        const std::function<CellLook(float)>& look) {
  const Heatmap::Axis& rows = map.rows();
  const Heatmap::Axis& columns = map.columns();
  std::string html = fmt::format(
      R"(<figure><svg viewBox="0 0 {} {}" preserveAspectRatio="none" shape-rendering="crispEdges" role="img">)",
      columns.size, rows.size);
  for (int64_t row = 0; row < rows.cells(); ++row) {
    // Neighbours that look alike are one rectangle, which keeps a page of many maps small.
    for (int64_t begin = 0, end = 0; begin < columns.cells(); begin = end) {
      const CellLook cell = look(map.Cell(row, begin));
      while (end < columns.cells() && look(map.Cell(row, end)).colour == cell.colour) ++end;
      if (cell.colour.empty()) continue;
      html += fmt::format(
          R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}"><title>{}</title></rect>)",
          begin * columns.per_cell, row * rows.per_cell, (end - begin) * columns.per_cell,
          rows.per_cell, cell.colour,
          EscapeHtml(fmt::format("{} {}, {} {}..{}: {}", rows.name, rows.Label(row), columns.name,
                                 begin * columns.per_cell,
                                 std::min(end * columns.per_cell, columns.size) - 1, cell.note)));
    }
  }
  return html + fmt::format("</svg><figcaption>{}</figcaption></figure>\n", EscapeHtml(caption));
}

}  // namespace heddle
