#include "heddle/core/utf8.h"

#include <gtest/gtest.h>

#include "heddle/core/text.h"

namespace heddle {
namespace {

TEST(Utf8, CharactersOfEveryLengthGoBothWays) {
  const std::string text = "a\xc3\xa9\xe4\xb8\xad\xf0\x9f\x98\x80";
  EXPECT_EQ(ValidUtf8Length(text), text.size());
  EXPECT_EQ(DecodeUtf8(text), U"a\u00e9\u4e2d\U0001f600");
  EXPECT_EQ(EncodeUtf8(DecodeUtf8(text)), text);
  EXPECT_EQ(EncodeUtf8(DecodeUtf8("")), "");
}

TEST(Utf8, EachStrayByteBecomesAQuestionMark) {
  EXPECT_EQ(ValidUtf8Length("caf\xe9 noir"), 3U);
  EXPECT_EQ(ValidUtf8("caf\xe9 noir"), "caf? noir");
  EXPECT_EQ(ValidUtf8("cut \xe4\xb8"), "cut ??");
  EXPECT_EQ(ValidUtf8("overlong \xc0\xaf"), "overlong ??");
  EXPECT_EQ(DecodeUtf8("\x80z"), U"?z");
}

TEST(Utf8, NulAndAByteOrderMarkAreCharactersLikeAnyOther) {
  const std::string text = std::string(kUtf8ByteOrderMark) + '\0' + "a";
  EXPECT_EQ(ValidUtf8(text), text);
  EXPECT_EQ(DecodeUtf8(text).size(), 3U);
}

}  // namespace
}  // namespace heddle
