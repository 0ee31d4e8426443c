#include "heddle/report/perfetto.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "heddle/report/json.h"

namespace heddle {
namespace {

TEST(Perfetto, TimesStartAtZeroAndAParentComesBeforeItsChild) {
  const Json trace =
      Json::parse(ToPerfetto({{.name = "child", .track = "rank 0", .start = 5, .end = 5.25},
                              {.name = "parent", .track = "rank 0", .start = 5, .end = 6}}));
  std::vector<std::string> spans;
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"] == "X") spans.push_back(Json{event["name"], event["ts"], event["dur"]}.dump());
  }
  EXPECT_THAT(spans, ::testing::ElementsAre(R"(["parent",0,1000000])", R"(["child",0,250000])"));
}

TEST(Perfetto, SpansSurviveTheTripToAnotherProcess) {
  const std::vector<TraceSpan> spans{{"collective", "AllReduce", "f32[4]", "rank 3", 3, 1, 0.5, 2}};
  EXPECT_EQ(ToPerfetto(UnpackSpans(PackSpans(spans))), ToPerfetto(spans));
}

}  // namespace
}  // namespace heddle
