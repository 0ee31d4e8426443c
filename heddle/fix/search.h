#pragma once

#include <list>
#include <optional>

#include "heddle/fix/audit.h"
#include "heddle/fix/branch.h"
#include "heddle/fix/bypass.h"
#include "heddle/fix/fix.h"

namespace heddle::fix {

// Shares a budget between the original and the edits of it that have removed a part of the fault,
// and puts whatever passes their screens through a full check.
class Search {
 public:
  // `report` gains the counts, the objections and what a repair has passed.
  Search(check::Checker& checker, const check::Verdict& verdict, std::vector<Example> failing,
         Loader& loader, const Clues& clues, Deadline deadline, Progress& progress,
         FixReport& report);

  // The edits of a repair, in order, or none.
  std::vector<Step> Run();

  // Offsets in the original, the most suspect first.
  std::vector<size_t> Suspects() const { return branches_.front().Suspects(); }

 private:
  Branch* ChooseBranch();
  std::vector<Branch::Tried> Screen(Branch& branch,
                                    const std::vector<const Candidate*>& candidates);
  std::vector<Branch::Tried> ScreenAgain(Branch& branch, const std::vector<Branch::Tried>& passing);
  void Grow(const Branch& parent, const Candidate& candidate, double remaining, const Clues& clues);
  std::vector<Step> PickRepair(Branch& branch, std::vector<Branch::Tried> passing);
  // A repair in one edit that is plainer than the several `steps`, or none.
  std::vector<Step> SingleRival(const std::vector<Step>& steps);
  size_t BatchNear(size_t size) const;
  // How many plainer candidates are tried before one with this surprise is taken.
  double RivalsOf(double surprise) const;
  // If it is none, `verdict` may say why.
  bool IsRepair(const std::string& text, bool retunes, std::optional<check::Verdict>& verdict);
  bool PassesInFull(const std::string& text, bool retunes, std::optional<check::Verdict>& verdict);
  std::vector<Step> WithoutNeedless(std::vector<Step> steps);
  void NoteObjection(const std::string& reason);

  check::Checker& checker_;
  Loader& loader_;
  Deadline deadline_;
  Progress& progress_;
  FixReport& report_;
  Source original_;
  Audit audit_;
  BypassTest bypass_;
  std::list<Branch> branches_;  // The original's is the first.
  Examples examples_;
  std::set<std::string> grown_;
  uint64_t full_checks_ = 0;
};

}  // namespace heddle::fix
