#include "heddle/check/reference.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace heddle::check {
namespace {

ops::Term ParseOne(const std::string& text, std::string_view flag, std::string_view examples,
                   bool (*fits)(const ops::Term&)) {
  const std::vector<ops::Term> terms = ops::ParseTerms(text, flag);
  if (terms.size() == 1 && ops::IsIdentifier(terms[0].name) && !terms[0].multiple &&
      !terms[0].cap && fits(terms[0]))
    return terms[0];
  throw UsageError(fmt::format("{}: cannot read '{}'. Write {}.", flag, text, examples));
}

bool HasNoMarksOfInputs(const ops::Term& term) {
  return term.access == ops::Access::kIn && !term.range && !term.is_masked;
}

bool IsArgument(const ops::Term& term) {
  if (term.dims.empty()) return term.value && HasNoMarksOfInputs(term);
  return !term.value && term.name != "out";
}

bool IsOutput(const ops::Term& term) { return !term.value && HasNoMarksOfInputs(term); }

}  // namespace

Reference Reference::Parse(const std::string& function, const std::vector<std::string>& arguments,
                           const std::vector<std::string>& outputs) {
  Reference reference{harness::KernelFile::Parse(function)};
  if (reference.file.kind != harness::KernelFile::Kind::kPython)
    throw UsageError("--reference is written file.py:function");
  for (const std::string& text : arguments) {
    reference.arguments.push_back(ParseOne(
        text, "--arg", "'x[tokens,64]', 'w[dim]:f32', 'labels[tokens]:i64=0..dim-1' or eps=1e-5",
        IsArgument));
  }
  for (const std::string& text : outputs)
    reference.outputs.push_back(
        ParseOne(text, "--out", "'mean[tokens]' or 'mean[tokens]:f32'", IsOutput));
  if (std::ranges::all_of(reference.arguments,
                          [](const ops::Term& one) { return one.dims.empty(); })) {
    throw UsageError(
        "--reference needs the tensors that it takes, as in --arg 'x[tokens,dim]' --arg 'w[dim]'");
  }
  std::set<std::string> names;
  for (const auto* terms : {&reference.arguments, &reference.outputs}) {
    for (const ops::Term& term : *terms) {
      if (!names.insert(term.name).second)
        throw UsageError(term.name + " is named twice by --arg and --out");
      if (term.is_masked && (term.range || !IsFloat(term.dtype.value_or(DType::kF32))))
        throw UsageError(term.name + " holds integers, so it cannot be masked");
    }
  }
  return reference;
}

}  // namespace heddle::check
