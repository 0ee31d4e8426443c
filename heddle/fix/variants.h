#pragma once

#include <optional>
#include <span>
#include <string>

#include "heddle/fix/source.h"

namespace heddle::fix {

// One candidate inside a C++ program that holds many. Most of a small kernel's compile time goes
// into its headers, so a candidate adds only copies of the definitions that its edit affects. Each
// stands behind its original, under a name with the candidate's tag.
struct Variant {
  std::string tag;
  syntax::Edits insertions;
  NameSet renamed;

  // `code` with the new names, where a compiler blames its errors on the tag.
  std::string Copy(std::string_view code) const;
};

// Nothing if a definition cannot be copied, as an operator cannot.
std::optional<Variant> MakeVariant(const Source& source, const syntax::Edits& edits,
                                   const NameSet& entries, const std::string& tag);

// The source's text with all the variants in it.
std::string WithVariants(const Source& source, std::span<const Variant* const> variants);

}  // namespace heddle::fix
