#include "heddle/pyhost/user_frame.h"

#include <algorithm>

#include "heddle/core/text.h"

namespace heddle::pyhost {

bool IsInternal(std::string_view file) {
  if (file.starts_with('<')) return true;
  // heddle's modules are heddle/_name.py and heddle/_name/module.py. Anything deeper only lies
  // below a folder that happens to have that name.
  constexpr std::string_view kPackage = "/heddle/_";
  const size_t at = file.rfind(kPackage);
  return at != std::string_view::npos &&
         std::ranges::count(file.substr(at + kPackage.size()), '/') <= 1;
}

Origin OriginOf(std::string_view file) {
  if (IsInternal(file) || Contains(file, "-packages/torch/")) return Origin::kRuntime;
  if (Contains(file, "-packages/") || Contains(file, "torchinductor_")) return Origin::kLibrary;
  if (Contains(file, "/lib/python3.") || Contains(file, "/lib64/python3.")) return Origin::kRuntime;
  return Origin::kUser;
}

const Frame* FindUserFrame(const Stack& stack) {
  for (const Origin wanted : {Origin::kUser, Origin::kLibrary}) {
    for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
      if (OriginOf(frame->file) == wanted) return &*frame;
    }
  }
  return nullptr;
}

}  // namespace heddle::pyhost
