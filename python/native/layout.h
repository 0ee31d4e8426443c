#pragma once

// Describes C structs, enums and functions as lines of text, from which Python builds its own
// declarations at load. The types and offsets come from the compiler, so they cannot fall behind.
//
//   struct NAME BYTES                     field STRUCT NAME TYPE OFFSET
//   constant ENUM NAME VALUE              function NAME RESULT ARGUMENT...

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <utility>

namespace heddle::python {

class Layout {
 public:
  template <typename Struct>
  void AddStruct(const std::string& name) {
    static_assert(std::is_standard_layout_v<Struct>);
    text_ += "struct " + name + " " + std::to_string(sizeof(Struct)) + "\n";
  }

  template <typename Type>
  void AddField(const std::string& owner, const std::string& name, size_t offset) {
    text_ += "field " + owner + " " + name + " " + TypeName<Type>() + " " + std::to_string(offset);
    text_ += "\n";
  }

  template <typename Value>
  void AddConstants(const std::string& owner,
                    std::initializer_list<std::pair<const char*, Value>> constants) {
    for (const auto& [name, value] : constants) {
      text_ += "constant " + owner + " " + name + " " + std::to_string(static_cast<int64_t>(value));
      text_ += "\n";
    }
  }

  // The pointer only gives the type, so a callback's can be null.
  template <typename Result, typename... Arguments>
  void AddFunction(const std::string& name, Result (* /*function*/)(Arguments...)) {
    text_ += "function " + name;
    for (const char* type : {TypeName<Result>(), TypeName<Arguments>()...})
      text_.append(" ").append(type);
    text_ += "\n";
  }

  const std::string& text() const { return text_; }

 private:
  template <typename Type>
  static constexpr const char* TypeName() {
    if constexpr (std::is_void_v<Type>) {
      return "void";
    } else if constexpr (std::is_same_v<Type, const char*>) {
      return "text";
    } else if constexpr (std::is_pointer_v<Type>) {
      return "pointer";
    } else if constexpr (std::is_same_v<Type, double>) {
      return "double";
    } else {
      static_assert(std::is_same_v<Type, int64_t>, "Python knows no other type");
      return "int64";
    }
  }

  std::string text_;
};

}  // namespace heddle::python
