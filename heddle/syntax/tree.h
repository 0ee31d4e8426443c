#pragma once

#include <string_view>
#include <vector>

#include "heddle/core/files.h"
#include "heddle/syntax/text.h"

namespace heddle::syntax {

// kCpp is the CUDA grammar, which also reads C and C++.
enum class Language : uint8_t { kPlain, kPython, kCpp };

// By the extension, or by a #! line.
Language LanguageOf(const Path& file, std::string_view text);

class Tree;

// A place in a Tree, which must outlive it. Types and fields are named as in tree-sitter's
// grammars. A null node has no type, no text and no relatives, so lookups can be chained.
class Node {
 public:
  Node() = default;
  Node(const Tree* tree, int id) : tree_(id < 0 ? nullptr : tree), id_(id < 0 ? -1 : id) {}

  explicit operator bool() const { return tree_ != nullptr; }
  bool operator==(const Node&) const = default;
  int id() const { return id_; }

  std::string_view type() const;
  std::string_view field() const;  // Under which its parent holds it.
  bool is_named() const;           // As opposed to a keyword or punctuation.
  bool is_leaf() const;
  Span span() const;
  std::string_view text() const;
  Text marked_text() const;

  template <typename... Types>
  bool Is(const Types&... types) const {
    return ((type() == types) || ...);
  }
  bool Covers(Node other) const {
    return *this && other && id_ <= other.id_ && other.id_ < end_id();
  }

  Node parent() const;
  Node operator[](std::string_view field) const;
  // The first child of that type, named or not.
  Node Child(std::string_view type) const;
  // The named children, comments aside, and the first and last of them.
  std::vector<Node> children() const;
  Node first() const;
  Node last() const;
  // Itself and everything below it, in source order.
  std::vector<Node> Subtree() const;

  // The nearest node above of one of the types.
  template <typename... Types>
  Node Enclosing(const Types&... types) const {
    Node above = parent();
    while (above && !above.Is(types...)) above = above.parent();
    return above;
  }

 private:
  int end_id() const;
  template <typename Predicate>
  Node FindChild(const Predicate& wanted) const;

  const Tree* tree_ = nullptr;
  int id_ = -1;
};

// A text and its syntax. Plain text, and text nested deeper than kMaxDepth, gets a bare root.
class Tree {
 public:
  static constexpr int kMaxDepth = 1000;

  Tree(Text text, Language language);
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;

  const Text& text() const { return text_; }
  Language language() const { return language_; }
  bool is_python() const { return language_ == Language::kPython; }
  Node root() const { return {this, 0}; }
  // All nodes in source order, parents first; a node's id is its position.
  const std::vector<Node>& nodes() const { return nodes_; }
  // Places that the grammar does not accept.
  int errors() const { return errors_; }

  // The innermost named node that covers `span`.
  Node At(Span span) const;

 private:
  friend class Node;
  struct Entry {
    std::string_view type;
    std::string_view field;
    Span span;
    int parent = -1;
    int end_id = 0;  // One past its last descendant.
    bool named = false;
  };

  void Parse();

  Text text_;
  Language language_;
  std::vector<Entry> entries_;
  std::vector<Node> nodes_;
  int errors_ = 0;
};

inline std::string_view Node::type() const { return tree_ ? tree_->entries_[id_].type : ""; }
inline std::string_view Node::field() const { return tree_ ? tree_->entries_[id_].field : ""; }
inline bool Node::is_named() const { return tree_ && tree_->entries_[id_].named; }
inline int Node::end_id() const { return tree_ ? tree_->entries_[id_].end_id : 0; }
inline bool Node::is_leaf() const { return end_id() == id_ + 1; }
inline Span Node::span() const { return tree_ ? tree_->entries_[id_].span : Span(); }
inline Node Node::parent() const {
  return tree_ ? Node(tree_, tree_->entries_[id_].parent) : Node();
}

}  // namespace heddle::syntax
