#include "heddle/fix/variants.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/syntax/edits.h"
#include "heddle/syntax/tokens.h"

namespace heddle::fix {

std::string Variant::Copy(std::string_view code) const {
  std::string copy = fmt::format("\n#line 1 \"{}.cc\"\n", tag);
  size_t done = 0;
  for (const auto [begin, end] : syntax::SplitIntoTokens(code)) {
    const std::string_view before = code.substr(0, begin);
    const bool is_anothers =
        before.ends_with("std::") || before.ends_with('.') || before.ends_with("->");
    if (is_anothers || !renamed.contains(code.substr(begin, end - begin))) continue;
    copy.append(code.substr(done, end - done)) += "_" + tag;
    done = end;
  }
  return copy.append(code.substr(done)) + "\n#line 1 \"original.cc\"\n";
}

std::optional<Variant> MakeVariant(const Source& source, const syntax::Edits& edits,
                                   const NameSet& entries, const std::string& tag) {
  const Outline& outline = source.outline();
  NameSet edited = entries;
  for (const syntax::Edit& edit : edits) {
    const Outline::Definition* definition = outline.At(edit.span.begin);
    if (definition == nullptr || definition->names.empty() ||
        edit.span.end > definition->node.span().end)
      return std::nullopt;
    edited.insert(definition->names.begin(), definition->names.end());
  }
  // One candidate must not find what another has left in a global variable.
  for (const Outline::Definition& definition : outline.definitions()) {
    if (definition.is_variable && source.reached().contains(*definition.names.begin()))
      edited.insert(definition.names.begin(), definition.names.end());
  }
  Variant variant{.tag = tag, .renamed = outline.Using(edited, source.reached())};
  const std::string& text = source.tree().text().bytes();
  const auto is_renamed = [&](const std::string& name) { return variant.renamed.contains(name); };
  for (const Outline::Definition& definition : outline.definitions()) {
    if (definition.names.empty() &&
        std::ranges::any_of(definition.words, [&](const std::string& word) {
          return is_renamed(word) && !entries.contains(word);
        }))
      return std::nullopt;
    if (std::ranges::none_of(definition.names, is_renamed)) continue;
    syntax::Span span = definition.node.span();
    // The semicolon after a class is not part of its node.
    const size_t next = text.find_first_not_of(' ', span.end);
    if (next != std::string::npos && text[next] == ';') span.end = next + 1;
    syntax::Edits inside = edits;
    std::erase_if(inside, [&](const syntax::Edit& edit) { return !span.Covers(edit.span); });
    variant.insertions.push_back(
        {{span.end, span.end}, variant.Copy(syntax::Rewrite(source.tree(), span, inside).bytes())});
  }
  return variant.insertions.empty() ? std::nullopt : std::optional(std::move(variant));
}

std::string WithVariants(const Source& source, std::span<const Variant* const> variants) {
  std::map<size_t, std::string> insertions;
  for (const Variant* variant : variants) {
    for (const syntax::Edit& edit : variant->insertions)
      insertions[edit.span.begin] += edit.replacement.bytes();
  }
  std::string text = source.tree().text().bytes();
  for (auto one = insertions.rbegin(); one != insertions.rend(); ++one)
    text.insert(one->first, one->second);
  return text;
}

}  // namespace heddle::fix
