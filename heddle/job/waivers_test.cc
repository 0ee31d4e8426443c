#include "heddle/job/waivers.h"

#include <gtest/gtest.h>

#include "heddle/core/error.h"

namespace heddle::job {
namespace {

bool Waives(const std::string& text, FaultKind kind, const std::vector<std::string>& sites) {
  return IsWaived(std::vector{ParseWaiver(text)}, kind, sites);
}

TEST(JobWaivers, NameAKindAndPerhapsOneOfItsLines) {
  EXPECT_TRUE(Waives("drift", FaultKind::kDrift, {}));
  EXPECT_FALSE(Waives("drift", FaultKind::kStall, {}));
  EXPECT_TRUE(Waives("drift:./a:b.py:7", FaultKind::kDrift, {"x.py:1", "src/a:b.py:7"}));
  EXPECT_TRUE(Waives("drift:/home/src/a.py:7", FaultKind::kDrift, {"src/a.py:7"}));
  EXPECT_FALSE(Waives("drift:a.py:7", FaultKind::kDrift, {"data.py:7", "a.py:17"}));
  for (const char* text : {"", "drifts", "drift:", "drift::7", "drift:a.py:x", "deadlock"})
    EXPECT_THROW(ParseWaiver(text), UsageError) << text;
}

}  // namespace
}  // namespace heddle::job
