#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "heddle/fix/source.h"

namespace heddle::fix {

// How a program spells things, so that a patch reads like the code around it.
class Idiom {
 public:
  explicit Idiom(const Source& source);

  // Ways to write a division that rounds up, the program's own first.
  std::vector<Code> CeilDivs(Node dividend, Node divisor) const;
  Code MinusInfinity() const { return {minus_infinity_, Code::kUnary}; }
  Code Real(double value) const;
  // A call of `exp`, `sqrt`, `log`, `abs`, `min` or `max`, on values of that sort.
  Code Call(std::string_view function, Sort sort, const std::vector<Code>& arguments,
            Node place) const;
  // As `tl.sum(matrix, axis=1)`.
  Code Reduction(std::string_view function, Node matrix, int axis) const;
  // What joins two conditions there.
  std::string_view And(Node place) const;
  // The prefix of Triton's language, such as "tl.".
  const std::string& triton() const { return triton_; }

  // From -1 to 1: how much more often the program repeats the edit's new tokens than its old ones.
  double Familiarity(const syntax::Edit& edit) const;

 private:
  void NoteCeilDiv(Node name, const std::vector<Node>& parameters, std::string_view body);
  double ShareSeen(const std::vector<std::string_view>& tokens, int least) const;

  const Source& source_;
  std::vector<Node> ceil_helpers_;  // Their names.
  std::string minus_infinity_;
  std::string real_suffix_;
  std::string triton_;
  std::vector<syntax::Span> tokens_;
  std::unordered_map<size_t, int> phrases_;  // Of three tokens, by their hash.
};

}  // namespace heddle::fix
