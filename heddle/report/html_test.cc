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
  const std::string page = HtmlPage({"check", "<b>", PageHeading::Outcome::kFault}, "body");
  EXPECT_THAT(page, HasSubstr("default-src 'none'"));
  EXPECT_THAT(page, Not(HasSubstr("<b>")));
  const std::string_view marker = "script-src 'nonce-";
  ASSERT_THAT(page, HasSubstr(marker));
  const size_t start = page.find(marker) + marker.size();
  const std::string nonce = page.substr(start, page.find('\'', start) - start);
  EXPECT_THAT(page, HasSubstr("<script nonce=\"" + nonce + "\">"));
}

TEST(Html, ALabelOfAChartStaysOneLineOfText) {
  const std::string chart = HtmlChart({}, {.rows = {"a\nb", "\"><i>"}, .values = {1, 2}});
  EXPECT_THAT(chart, HasSubstr("data-rows=\"a b\n&#34;&#62;&#60;i&#62;\""));
}

}  // namespace
}  // namespace heddle
