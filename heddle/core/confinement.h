#pragma once

#include <future>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "heddle/core/confinement_options.h"
#include "heddle/core/overlay.h"
#include "heddle/core/process.h"
#include "heddle/core/reaper.h"

namespace heddle {

// Keeps code that heddle has mutated from changing the user's files, and from outliving heddle.
// Each lane has its own copy of what it writes; calls on different lanes may come from different
// threads.
class Confinement {
 public:
  // `project` is the folder of the user's source. Throws UsageError if the system offers no
  // mechanism, unless the options ask for none.
  Confinement(const ConfinementOptions& options, const Path& project, int lanes);

  // "overlay", "landlock" or "none".
  std::string_view name() const;
  // What the user must be told if Landlock stands in for the overlay, or else "".
  const std::string& notice() const { return notice_; }

  // A folder that the code may write to. Its subfolder `tmp` is the code's TMPDIR.
  const Path& scratch() const { return scratch_; }

  // Throws away what was written on the lane since the last call.
  void Reset(int lane);
  // Valid until the lane's next Reset. Every lane but the first needs one before its first use.
  Sandbox SandboxOf(int lane) const;
  Command Confine(Command command, int lane) const;

  // Remembers where lane 0 has written since its last Reset.
  void NoteWrites();
  // From now on only those places take writes. A program that writes nothing outside the scratch
  // folder then needs no copy, and pays for none.
  void RestrictToNotedWrites();

  // The last line of a program's output that tells of a write which the confinement may have
  // refused.
  std::optional<std::string> FindDenial(std::string_view output) const;
  // Tries to let the write that `denial` names succeed into the copy. Returns whether another run
  // is worth the while.
  bool AllowDeniedWrite(std::string_view denial);

 private:
  enum class Mechanism : uint8_t {
    kOverlay,   // Writes outside the scratch folder go to a copy.
    kLandlock,  // They fail.
    kNone,
  };

  struct Lane {
    std::unique_ptr<Overlay> overlay;
    // Made while a test runs, since making and removing one takes as long as a quick test.
    std::future<std::unique_ptr<Overlay>> next;
  };

  void AllowCaches();
  void ChooseMechanism();

  ScratchFolder root_;
  Reaper reaper_;
  Path project_;
  Path scratch_;
  std::map<std::string, std::string> environment_;
  Mechanism mechanism_ = Mechanism::kNone;
  std::string notice_;
  OverlayPlan plan_;
  std::set<Path> written_;
  Descriptor user_namespace_;
  Descriptor ruleset_;
  std::vector<Lane> lanes_;
};

}  // namespace heddle
