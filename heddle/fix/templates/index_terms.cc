// Templates that add what an index or a size lacks: a term, a stride or a clamp.

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/fix/templates/proposals.h"

namespace heddle::fix {
namespace {

// The stride of an index tends to be the size that the next one stays below.
constexpr double kGainOfExtent = 3;

bool IsBound(Node node) {
  const Node above = Parenthesised(node).parent();
  return Binary(above).IsOrdering() || IsConditional(above) ||
         (above.Is("argument_list") &&
          IsAny(CalleeOf(above.parent()).text(), "range", "min", "max", "minimum"));
}

// Whether it picks an element, or is a pointer or an index by itself.
bool IsAddress(Node node, const Source& source) {
  const Node above = Parenthesised(node).parent();
  if (source.SortOf(node) == Sort::kPointer) return !IsSubscript(above) && !IsMember(above);
  return above.Is("subscript_argument_list") || source.flow().IsVarying(node);
}

// The blocks' coordinates that a CUDA kernel does not use, though its grid may have them.
std::vector<std::string> UnusedAxesOfGrid(Node node, const Source& source) {
  std::vector<std::string> axes;
  if (!FunctionOf(node).Child("__global__")) return axes;
  for (const char* axis : {"x", "y", "z"}) {
    const bool may_exist = *axis == 'x' || Contains(source.tree().text().bytes(), "dim3");
    if (may_exist && !Contains(FunctionOf(node).text(), fmt::format("blockIdx.{}", axis)))
      axes.emplace_back(axis);
  }
  return axes;
}

// Sizes that the program writes as numbers, such as the 32 of a warp.
std::set<std::string> LiteralSizes(const Source& source) {
  std::set<std::string> sizes;
  for (const Node node : source.live()) {
    if (IntegerOf(node) > 2 && Binary(node.parent()).Is("*", "/", "//", "%"))
      sizes.emplace(node.text());
  }
  return sizes;
}

class Terms {
 public:
  Terms(Node node, Proposals& out)
      : node_(node),
        source_(out.source),
        out_(out),
        terms_(Operands(node, "+-")),
        extents_(source_.ExtentsOf(node)),
        is_pointer_(source_.SortOf(node) == Sort::kPointer) {}

  void ToSum() {
    const bool is_address = IsAddress(node_, source_);
    const bool has_literal = std::ranges::any_of(terms_, syntax::IsNumber);
    if (!has_literal && !is_pointer_) {
      const bool is_dividend = Binary(Parenthesised(node_).parent()).Is("/", "//");
      const double cost =
          IsBound(node_) || (is_dividend && terms_.size() > 1) ? kOccasional : kUncommon;
      for (const char* sign : {"+", "-"})
        out_.Replace(Kind::kPlusOne, node_, source_.Combine(node_, sign, "1"), cost);
    } else if (is_pointer_ && terms_.size() > 1 && !has_literal) {
      out_.Replace(Kind::kPlusOne, node_, source_.Combine(node_, "+", "1"), kUncommon);
    }
    for (const Node value : source_.ValuesAt(node_, Sort::kInteger)) {
      if (Has(value)) continue;
      const bool is_index = source_.flow().IsVarying(value);
      const double extra = value.Is("identifier") ? 0 : 1;
      Append("+", value, (is_index && is_address ? kUncommon + 1 : kGuessed - 1) + extra);
      if (!is_pointer_) Append("-", value, (IsBound(node_) ? kRare : kGuessed) + extra);
      if (IsBound(node_) && !is_index) {
        for (const Node less : source_.SizesAt(node_)) {
          if (less != value && !Has(less) && source_.flow().IsVarying(node_))
            Append("+", source_.Combine(value, "-", less), kGuessed + 1);
        }
      }
    }
    BorrowTerms(is_address);
    if (!is_address) return;
    AddBlockStarts();
    for (const Node index : source_.IndicesAt(node_)) {
      if (Contains(Squeezed(node_.text()), Squeezed(index.text())) &&
          Mentions(node_, BaseOf(index).text()))
        continue;
      for (const Node size : source_.SizesAt(node_))
        AddProduct(source_.Combine(index, "*", size),
                   kGuessed + (is_pointer_ ? 0 : 1) - GainOf(size));
      // A stride of several dims is the product of their sizes.
      for (const Code& stride : Strides()) {
        AddProduct(source_.Combine(index, "*", stride), kGuessed + 1);
        for (const Node size : source_.SizesAt(node_)) {
          if (!source_.IsConstant(size))
            AddProduct(source_.Combine(source_.Combine(index, "*", size), "*", stride),
                       kGuessed + 3);
        }
      }
    }
  }

  // A last tile is shorter than the others.
  void Clamp() {
    const Node above = Parenthesised(node_).parent();
    if (is_pointer_ || !(IsBound(node_) || Assignment(above)) || Binary(above).left == node_)
      return;
    const auto clamp = [&](const Code& limit, double cost) {
      out_.Replace(Kind::kGuard, node_,
                   out_.idiom.Call("min", Sort::kInteger, {node_, limit}, node_), cost);
    };
    const bool is_tile = source_.IsConstant(node_);
    for (const Node size : source_.SizesAt(node_)) {
      if (Has(size) || source_.IsConstant(size)) continue;
      const bool is_likely = terms_.size() > 1 && !source_.IsStride(size);
      clamp(size, is_likely ? kOccasional + 1 : kGuessed - 1);
      for (const Node start : is_tile ? source_.IndicesAt(node_) : std::vector<Node>())
        clamp(source_.Combine(size, "-", start), Assignment(above) ? kUncommon : kRare);
    }
    // Or the size was to be its limit, and the tile is what is missing.
    if (Binary(node_).Is("-")) {
      for (const Node size : source_.SizesAt(node_)) {
        if (source_.IsConstant(size)) clamp(size, kUncommon);
      }
      out_.Replace(Kind::kGuard, node_, out_.idiom.Call("max", Sort::kInteger, {node_, "0"}, node_),
                   kRare);
    }
  }

 private:
  bool Has(Node value) const { return std::ranges::count(terms_, value.text(), &Node::text) > 0; }

  double GainOf(Node size) const {
    // Lanes that number a tile by themselves lack the tile's start.
    if (source_.CallsLibrary(node_, "arange") && node_["arguments"].last().text() == size.text())
      return 2 * kGainOfExtent;
    return extents_.contains(Squeezed(size.text())) ? kGainOfExtent : 0;
  }

  // What the terms that are there multiply their indices by, in C++. For a bare pointer, the area
  // of any two sizes that bound an index.
  std::vector<Code> Strides() const {
    std::vector<Code> strides;
    if (is_pointer_ && terms_.size() == 1 && Assignment(node_.parent()).value == node_) {
      const NameSet limits = source_.ExtentsOf(FunctionOf(node_)["body"]);
      std::vector<Node> sizes = source_.SizesAt(node_);
      std::erase_if(sizes, [&](Node size) { return !limits.contains(size.text()); });
      for (size_t i = 0; i < sizes.size(); ++i) {
        for (size_t j = 0; j < i; ++j) strides.push_back(source_.Combine(sizes[i], "*", sizes[j]));
      }
    }
    for (const Node term : source_.is_python() ? std::vector<Node>() : terms_) {
      std::vector<std::string> sizes;
      for (const Node factor : Operands(term, "*")) {
        if (!source_.flow().IsVarying(factor)) sizes.emplace_back(factor.text());
      }
      if (Binary(term).Is("*") && !sizes.empty())
        strides.emplace_back(Join(sizes, " * "), Code(term).level);
    }
    return strides;
  }

  void Append(std::string_view sign, const Code& term, double cost) {
    out_.Replace(Kind::kIndexTerm, node_, source_.Combine(node_, sign, term), cost);
  }

  // People write the outer dims first.
  void AddProduct(const Code& product, double cost) {
    if (!is_pointer_) {
      out_.Replace(Kind::kIndexTerm, node_, source_.Combine(product, "+", node_), cost);
    } else if (terms_.size() == 1) {
      Append("+", product, cost);
    } else {
      out_.Add(Kind::kIndexTerm,
               {{terms_[0].span(), source_.Combine(terms_[0], "+", product).text}}, cost);
    }
  }

  void AddBlockStarts() {
    if (Mentions(node_, "blockDim") && !Mentions(node_, "threadIdx")) {
      for (const char* axis : {"x", "y", "z"}) {
        if (Contains(node_.text(), fmt::format("blockDim.{}", axis)))
          Append("+", fmt::format("threadIdx.{}", axis), kCommon);
      }
    }
    double cost = Mentions(node_, "threadIdx") ? kOccasional : kRare;
    for (const std::string& axis : UnusedAxesOfGrid(node_, source_)) {
      const std::string block = "blockIdx." + axis;
      AddProduct(source_.Combine(block, "*", "blockDim." + axis), cost);
      for (const Node size : source_.SizesAt(node_))
        AddProduct(source_.Combine(block, "*", size), cost + 1);
      cost += 2;
    }
  }

  // Those that another sum in the function has.
  void BorrowTerms(bool is_address) {
    std::set<std::string> seen;
    for (const Node other : FunctionOf(node_).Subtree()) {
      const bool is_term = Binary(other.parent()).Is("+", "-") || Assignment(other.parent());
      if (!Binary(other).Is("*") || !is_term || !source_.IsInteger(other) || node_.Covers(other) ||
          Has(other) || !source_.IsVisible(other, node_) ||
          !seen.insert(Squeezed(other.text())).second)
        continue;
      if (is_address) AddProduct(other, kUncommon + 1 - GainOf(Binary(other).right));
      if (IsBound(node_)) Append("-", other, kRare);
    }
  }

  Node node_;
  const Source& source_;
  Proposals& out_;
  std::vector<Node> terms_;
  NameSet extents_;
  bool is_pointer_;
};

// As `block` does with `TILE`, if it stays below `blocks = ceil_div(n, TILE)`.
bool CountsTilesOf(Node index, Node tile, const Source& source) {
  if (!index.Is("identifier") || !source.IsConstant(tile)) return false;
  const NameSet extents = source.ExtentsOf(index);
  return std::ranges::any_of(source.SizesAt(index), [&](Node count) {
    return extents.contains(count.text()) &&
           Mentions(source.ValueBefore(count, index), tile.text());
  });
}

void ToProduct(Node node, Proposals& out) {
  const Source& source = out.source;
  const Binary above(Parenthesised(node).parent());
  const bool is_index = source.flow().IsVarying(node);
  const std::vector<Node> factors = Operands(node, "*");
  // In a sum, at most one index goes without a stride.
  Node sum = node;
  while (Binary(sum.parent()).Is("+")) sum = sum.parent();
  const auto bare = std::ranges::count_if(Operands(sum, "+"), [&](Node term) {
    return source.IsInteger(term) && !Binary(term) && source.flow().IsVarying(term);
  });
  double cost = kRare;
  if (is_index && (above.Is("+") || Assignment(node.parent())))
    cost = factors.size() == 1 && bare > 1 ? kOccasional + 1 : kUncommon + 1;
  if (Assignment(node.parent()).op.text() == "+=") cost = kUncommon;
  if (above.IsOrdering() || Binary(node).Is("+", "-")) cost = kGuessed;
  NameSet extents;
  for (const Node term : Operands(sum, "+")) {
    if (term != node) extents.merge(source.ExtentsOf(term));
  }
  for (const Node size : source.SizesAt(node)) {
    double extra = (size.Is("identifier") ? 0 : 1) +
                   (std::ranges::count(factors, size.text(), &Node::text) > 0 ? 3 : 0);
    if (source.NumberOf(size, node) == 1) extra += kIdle;
    // Nobody multiplies two strides.
    if (source.is_python() && source.IsStride(size) && std::ranges::any_of(factors, [&](Node one) {
          return source.IsStride(one) && !source.flow().IsVarying(one) && !source.IsConstant(one);
        }))
      extra += 4;
    const bool is_stride =
        extents.contains(Squeezed(size.text())) || CountsTilesOf(node, size, source);
    const double gain = is_index && is_stride ? kGainOfExtent : 0;
    out.Replace(Kind::kIndexTerm, node, source.Combine(node, "*", size), cost + extra - gain);
    out.Replace(Kind::kIndexTerm, node, source.Combine(node, source.is_python() ? "//" : "/", size),
                kGuessed + extra);
    if (is_index)
      out.Replace(Kind::kIndexTerm, node, source.Combine(node, "%", size), kGuessed + extra);
  }
  if (!is_index && above.Is("+") && source.SortOf(sum) != Sort::kReal) {
    for (const Node index : source.IndicesAt(node))
      out.Replace(Kind::kIndexTerm, node, source.Combine(index, "*", node), kUncommon);
    for (const std::string& axis : UnusedAxesOfGrid(node, source))
      out.Replace(Kind::kIndexTerm, node, source.Combine("blockIdx." + axis, "*", node), kUncommon);
  }
  // A grid of one dim has a program for each pair of tiles.
  if (IsCall(node) && ArgumentsOf(node).size() == 2 && !is_index &&
      !source.CallsLibrary(node, "min") && !source.CallsLibrary(node, "max")) {
    for (const Node size : source.SizesAt(node)) {
      for (const Node tile : source.SizesAt(node)) {
        if (size != tile && !Mentions(node, size.text()) && size.Is("identifier") &&
            tile.Is("identifier"))
          out.Replace(Kind::kIndexTerm, node,
                      source.Combine(node, "*",
                                     fmt::format("{}({}, {})", node["function"].text(), size.text(),
                                                 tile.text())),
                      kUncommon);
      }
    }
  }
  if (std::ranges::any_of(factors, syntax::IsNumber)) return;
  if ((is_index && above.Is("+")) || node.parent().Is("kernel_call_syntax")) {
    for (const std::string& size : LiteralSizes(source))
      out.Replace(Kind::kIndexTerm, node, source.Combine(node, "*", size), cost);
  }
  out.Replace(Kind::kIndexTerm, node, source.Combine("2", "*", node), kRare);
  out.Replace(Kind::kIndexTerm, node, source.Combine(node, source.is_python() ? "//" : "/", "2"),
              kRare);
  if (!source.is_python() && node.parent().Is("argument_list", "kernel_call_syntax"))
    out.Replace(Kind::kIndexTerm, node, source.Combine(node, "*", "sizeof(float)"), kRare);
}

}  // namespace

void ProposeIndexTerms(Node node, Proposals& out) {
  const Source& source = out.source;
  const Sort sort = source.SortOf(node);
  // A stride that has lost its index.
  if (IntegerOf(node) > 2 && Binary(node.parent()).Is("+") && source.IsInteger(node.parent())) {
    for (const Node index : source.IndicesAt(node))
      out.Replace(Kind::kIndexTerm, node, source.Combine(node, "*", index), kUncommon);
  }
  if (!syntax::IsExpression(node) || node.Is("parenthesized_expression", "update_expression") ||
      Assignment(node) || syntax::IsNumber(node) || node.field() == "function" ||
      (sort != Sort::kInteger && sort != Sort::kPointer))
    return;
  const Node above = node.parent();
  if (above.Is("update_expression", "unary_operator") || IsMember(above) ||
      (IsSubscript(above) && node == above.first()))
    return;
  if (!Binary(above) ||
      (Binary(above).Is("/", "//", "%") && !Binary(node) && node == above.first()) ||
      Binary(above).IsOrdering() || Binary(above).Is("==", "!=")) {
    Terms terms(node, out);
    terms.ToSum();
    terms.Clamp();
  } else if (Binary(above).Is("*", "/", "//") && sort == Sort::kInteger && !Binary(node)) {
    for (const char* sign : {"+", "-"})
      out.Replace(Kind::kPlusOne, node, source.Combine(node, sign, "1"), kRare);
    // An index within a tile, without the tile's start.
    for (const Node start :
         source.flow().IsVarying(node) ? source.IndicesAt(node) : std::vector<Node>()) {
      if (!Mentions(above, start.text()))
        out.Replace(Kind::kIndexTerm, node, source.Combine(start, "+", node), kUncommon + 1);
    }
  }
  if (sort == Sort::kInteger && !Binary(above).Is("*")) ToProduct(node, out);
}

}  // namespace heddle::fix
