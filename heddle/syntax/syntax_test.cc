#include "heddle/core/random.h"
#include "heddle/syntax/edits.h"
#include "heddle/syntax/encoding.h"
#include "heddle/syntax/names.h"
#include "heddle/syntax/roles.h"
#include "heddle/testing/testing.h"

namespace heddle::syntax {
namespace {

using ::testing::ElementsAre;

// The source without the statements or list elements that begin with one of `doomed`.
std::string Without(const std::string& source, const std::vector<std::string>& doomed,
                    Language language = Language::kPython) {
  const Tree tree(source, language);
  Edits edits;
  for (const Node node : tree.nodes()) {
    for (const std::string& start : doomed) {
      if (!node.is_named() || !node.text().starts_with(start)) continue;
      if (IsStatement(node)) edits.push_back(DeleteStatement(tree, node));
      if (IsList(node.parent())) edits.push_back(DeleteElement(node));
    }
  }
  return Apply(tree.text(), edits).bytes();
}

TEST(Edits, DeletionsKeepTheCodeWellFormed) {
  EXPECT_EQ(Without("if x:\n\ta()  # why\n\tb()\nc()\n", {"a("}), "if x:\n\tb()\nc()\n");
  EXPECT_EQ(Without("if x:\n    a()\n    b()\nc()\n", {"a(", "b("}), "if x:\n    pass\nc()\n");
  EXPECT_EQ(Without("if x:\n    a(); b(); c()\n", {"a(", "c("}), "if x:\n    b()\n");
  EXPECT_EQ(Without("if x:\n    a(); b()\n", {"a(", "b("}), "if x:\n    pass\n");
  EXPECT_EQ(Without("if x: a()\n", {"a("}), "if x: pass\n");
  EXPECT_EQ(Without("f(a, b,\n  c, d)\n", {"a", "c", "d"}), "f(b)\n");
  EXPECT_EQ(Without("struct A {};\nint f() { g(); return 1; }\n", {"struct", "g("}, Language::kCpp),
            "int f() { return 1; }\n");
}

TEST(Edits, AnySetOfDeletedStatementsStillParses) {
  const Tree tree(ReadFile("examples/reduce/shard_plan.py") +
                      "if a:\n  b; c\n  # note\n  if d: e; f\n  g\nelse:\n  h\n",
                  Language::kPython);
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    Edits edits;
    for (const Node node : tree.nodes()) {
      if (IsStatement(node) && random.Between(0, 2) == 0)
        edits.push_back(DeleteStatement(tree, node));
    }
    random.Shuffle(edits);
    const Tree edited(Apply(tree.text(), edits), Language::kPython);
    ASSERT_EQ(edited.errors() + CountMisplaced(edited), 0) << edited.text().bytes();
  }
}

TEST(Edits, MarksFollowMovedCodeAndStringsKeepTheirIndent) {
  Text text("if x:\n    a = '''\n    b'''\n    c()\n");
  text.Mark({text.bytes().find("c()"), text.size() - 1}, 1);
  const Tree tree(text, Language::kPython);
  const Node branch = tree.root().first();
  const Text moved =
      Apply(text, {{branch.span(), Reindent(tree, StatementsOf(branch["consequence"]), "")}});
  EXPECT_EQ(moved.bytes(), "a = '''\n    b'''\nc()\n");
  EXPECT_FALSE(moved.HasMark({0, moved.size() - 4}, 1));
  EXPECT_TRUE(moved.HasMark({moved.size() - 4, moved.size()}, 1));
}

TEST(Names, FollowPythonsScopes) {
  const Tree tree(
      "import a.b, c as d\n"
      "def f(p, q=r, *s):\n  global g\n  g = [i for i in p if (w := i)]\n  return w, s, k(n=1)\n"
      "class C:\n  m = 1\n  def h(self): return m\n"
      "with a as (u, v): print(g, d, i, u, c)\n"
      "match v:\n  case C(m=z): z\n",
      Language::kPython);
  EXPECT_THAT(Names(tree).unbound(), ElementsAre("c", "i", "k", "m", "print", "r"));
}

TEST(Names, FollowCudasScopes) {
  const Tree tree(
      "struct S { int m; };\ntemplate <int N> __global__ void k(S* s) { int i = N + s->m + "
      "threadIdx.x; }\n"
      "void f(S s) { k<2><<<1, i>>>(&s); }\n",
      Language::kCpp);
  EXPECT_EQ(tree.errors(), 0);
  EXPECT_THAT(Names(tree).unbound(), ElementsAre("i", "threadIdx", "x"));
}

TEST(Tree, AbsurdNestingIsReadAsText) {
  const Tree tree("x = " + std::string(100000, '(') + "1" + std::string(100000, ')') + "\n",
                  Language::kPython);
  EXPECT_EQ(tree.nodes().size(), 1U);
  EXPECT_GT(tree.errors(), 0);
}

TEST(Encoding, AnyBytesComeBackUnchanged) {
  Random random(2);
  const std::array<std::string, 9> parts{
      "a", "\n", "\r\n", "\r", "\xe9", "\xc3\xa9", "\xef\xbb\xbf", "\xc2", std::string(1, '\0')};
  for (int round = 0; round < 2000; ++round) {
    std::string file;
    for (int64_t count = random.Between(0, 6); count > 0; --count) file += random.Pick(parts);
    ASSERT_EQ(Encoding(file).Encode(Encoding(file).Decode(file)), file);
  }
  EXPECT_EQ(Encoding("\xe9\r\nb").Decode("\xe9\r\nb"), "\xc3\xa9\nb\n");
}

}  // namespace
}  // namespace heddle::syntax
