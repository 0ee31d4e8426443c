#include "heddle/fix/grammar.h"

#include "heddle/testing/testing.h"

namespace heddle::fix {
namespace {

// The Python `text` with the expression `code` in the place of the name `old`.
std::string Replaced(const std::string& text, const std::string& code) {
  const syntax::Tree tree(text, syntax::Language::kPython);
  const syntax::Tree other(code, syntax::Language::kPython);
  const size_t at = text.find("old");
  return Apply(tree.text(), {Put(tree.At({at, at + 3}), other.root().first().first())}).bytes();
}

TEST(Grammar, NewCodeHasParenthesesOnlyWhereTheyAreNeeded) {
  EXPECT_EQ(Replaced("a * old", "b + c"), "a * (b + c)");
  EXPECT_EQ(Replaced("a + old", "b - c"), "a + b - c");
  EXPECT_EQ(Replaced("a - old", "b - c"), "a - (b - c)");
  EXPECT_EQ(Replaced("a * old", "b // c"), "a * (b // c)");
  EXPECT_EQ(Replaced("a & old", "b < c"), "a & (b < c)");
  EXPECT_EQ(Replaced("old[:, None]", "b + c"), "(b + c)[:, None]");
  EXPECT_EQ(Replaced("a * (old)", "f(b)"), "a * f(b)");
  EXPECT_EQ(Replaced("f(old)", "(b + c)"), "f(b + c)");
}

}  // namespace
}  // namespace heddle::fix
