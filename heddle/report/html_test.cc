#include "heddle/report/html.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace heddle {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(Html, TextCannotBecomeMarkup) {
  EXPECT_EQ(EscapeHtml("<a b=\"&'>"), "&#60;a b=&#34;&#38;&#39;&#62;");
  EXPECT_EQ(HtmlTable({{"<", "b"}}), "<table><tr><th>&#60;</th><td>b</td></tr></table>\n");
}

TEST(Html, APageRunsOnlyItsOwnScript) {
  EXPECT_THAT(HtmlPage("title", "body"), HasSubstr("default-src 'none'"));
  EXPECT_THAT(HtmlPage("title", "body"), Not(HasSubstr("script")));
  const std::string page = HtmlPage("title", "body", "run()");
  const std::string_view marker = "script-src 'nonce-";
  ASSERT_THAT(page, HasSubstr(marker));
  const size_t start = page.find(marker) + marker.size();
  const std::string nonce = page.substr(start, page.find('\'', start) - start);
  EXPECT_THAT(page, HasSubstr("<script nonce=\"" + nonce + "\">run()</script>"));
}

TEST(Html, CellsThatLookAlikeAreOneRectangle) {
  Heatmap map({"row", 1}, {"column", 4});
  map.Raise(0, 1, 1);
  map.Raise(0, 2, 1);
  const auto look = [](float value) { return value > 0 ? CellLook{"red", "wrong"} : CellLook{}; };
  EXPECT_THAT(HtmlHeatmap(map, "caption", look),
              HasSubstr(R"(role="img"><rect x="1" y="0" width="2" height="1" fill="red">)"
                        "<title>row 0, column 1..2: wrong</title></rect></svg>"));
}

}  // namespace
}  // namespace heddle
