#include "heddle/fix/constants.h"

#include <cctype>
#include <cstdlib>
#include <map>

#include "heddle/core/text.h"
#include "heddle/syntax/tree.h"

namespace heddle::fix {
namespace {

// A larger one is a bit mask or a seed, and no size that could be tried.
constexpr int64_t kLargestConstant = 1 << 22;

// A declaration's qualifiers, such as `static __device__ const`, lie within its first characters.
constexpr size_t kQualifierLength = 32;

bool IsWordCharacter(unsigned char c) { return std::isalnum(c) || c == '_' || c == '.'; }

// Names and numbers, also those in a macro's body, which the syntax tree leaves unparsed.
std::vector<std::string> WordsOf(std::string_view code, syntax::Language language) {
  std::vector<std::string> words(1);
  for (const std::string_view line : Split(code, "\n")) {
    for (const char c : std::string(line.substr(
                            0, line.find(language == syntax::Language::kPython ? "#" : "//"))) +
                            ' ') {
      if (IsWordCharacter(c)) words.back() += c;
      if (!IsWordCharacter(c) && !words.back().empty()) words.emplace_back();
    }
  }
  return words;
}

void AddIfConstant(const std::string& word, std::set<int64_t>& constants) {
  char* end = nullptr;
  const int64_t value = std::strtoll(word.c_str(), &end, 0);
  const bool is_integer = std::string_view(end).find_first_not_of("uUlL") == std::string_view::npos;
  if (is_integer && value >= 2 && value <= kLargestConstant) constants.insert(value);
}

std::multimap<std::string, std::string> Definitions(const std::string& text,
                                                    syntax::Language language) {
  std::multimap<std::string, std::string> definitions;
  const syntax::Tree tree(text, language);
  for (const Node node : tree.nodes()) {
    if (node.Is("preproc_def", "enumerator"))
      definitions.emplace(node["name"].text(), node["value"].text());
    if (node.Is("assignment") && (!FunctionOf(node) || syntax::IsNumber(node["right"])))
      definitions.emplace(node["left"].text(), node["right"].text());
    if (node.Is("keyword_argument") && syntax::IsNumber(node["value"]))
      definitions.emplace(node["name"].text(), node["value"].text());
    if (node.Is("init_declarator") &&
        Contains(node.parent().text().substr(0, kQualifierLength), "const"))
      definitions.emplace(node["declarator"].text(), node["value"].text());
  }
  return definitions;
}

// On the lines of `text` that `other` lacks.
std::set<int64_t> ConstantsOfOwnLines(const std::string& text, const std::string& other,
                                      syntax::Language language) {
  const std::vector<std::string_view> other_lines = Split(other, "\n");
  std::multiset<std::string_view> shared(other_lines.begin(), other_lines.end());
  std::vector<std::string> words;
  for (const std::string_view line : Split(text, "\n")) {
    if (!shared.extract(line).empty()) continue;
    for (std::string& word : WordsOf(line, language)) words.push_back(std::move(word));
  }
  std::multimap<std::string, std::string> definitions = Definitions(text, language);
  std::set<int64_t> constants;
  for (size_t next = 0; next < words.size(); ++next) {
    AddIfConstant(words[next], constants);
    while (const auto definition = definitions.extract(words[next])) {
      for (std::string& word : WordsOf(definition.mapped(), language))
        words.push_back(std::move(word));
    }
  }
  return constants;
}

}  // namespace

std::set<int64_t> ConstantsIn(const std::string& text, syntax::Language language,
                              const NameSet& entries) {
  const syntax::Tree tree(text, language);
  const Outline outline(tree);
  const NameSet used = outline.UsedBy(entries);
  std::set<int64_t> constants;
  for (const Outline::Definition& definition : outline.definitions()) {
    if (!used.empty() && !definition.names.empty() && !used.contains(*definition.names.begin()))
      continue;
    for (const std::string& word : WordsOf(definition.node.text(), language))
      AddIfConstant(word, constants);
  }
  return constants;
}

std::set<int64_t> TouchedConstants(const std::string& before, const std::string& after,
                                   syntax::Language language) {
  const std::set<int64_t> old_ones = ConstantsOfOwnLines(before, after, language);
  std::set<int64_t> touched = old_ones;
  for (const int64_t constant : ConstantsOfOwnLines(after, before, language)) {
    if (!touched.insert(constant).second) continue;
    for (const int64_t other : old_ones) {
      if (constant * other <= kLargestConstant) touched.insert(constant * other);
    }
  }
  return touched;
}

}  // namespace heddle::fix
