#include "heddle/report/json.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

namespace heddle {
namespace {

TEST(JsonReport, NumbersThatJsonLacksBecomeStrings) {
  EXPECT_EQ(JsonNumber(1.5), 1.5);
  EXPECT_EQ(JsonNumber(NAN), "nan");
  EXPECT_EQ(JsonNumber(-INFINITY), "-inf");
}

TEST(JsonReport, BytesThatAreNoUtf8AreReplaced) {
  Json report = NewJsonReport("check");
  report["file"] = "caf\xe9.c";
  const Json read = Json::parse(DumpJson(report));
  EXPECT_EQ(read["schema"], 1);
  EXPECT_EQ(read["file"], "caf\xef\xbf\xbd.c");
}

}  // namespace
}  // namespace heddle
