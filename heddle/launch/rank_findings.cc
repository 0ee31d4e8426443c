#include "heddle/launch/rank_findings.h"

namespace heddle::launch {

void RankFindings::Add(Board& board, int rank, const std::vector<std::string>& fields) {
  std::vector<job::Activity> steps;
  for (size_t i = 3; i + 1 < fields.size(); i += 2)
    steps.push_back({rank, fields[i], fields[i + 1]});
  job::Fault finding =
      job::MakeFault(job::ParseFaultKind(fields.at(1)), {rank}, fields.at(2), steps);
  if (board.IsWaived(finding.kind, finding.sites)) return;
  if (fields[0] == "fault") {
    board.Raise(finding);
  } else {
    Suspect(board, std::move(finding), fields.at(1) + " " + fields.back());
  }
}

void RankFindings::AddSample(Board& board, int rank, const std::vector<std::string>& fields) {
  const ValueChecks::Sample sample{.topic = fields.at(1),
                                   .ranks = std::stoi(fields.at(2)),
                                   .kind = job::ParseFaultKind(fields.at(3)),
                                   .headline = fields.at(4),
                                   .value = {rank, fields.at(5), fields.at(6)},
                                   .is_always_fault = fields.at(7) == "1"};
  if (board.IsWaived(sample.kind, {&sample.value.site, 1})) return;
  if (fields[0] == "sample") {
    values_.Add(sample);
  } else if (auto finding = values_.AddCoincidence(sample)) {
    Suspect(board, std::move(*finding), fields.at(3));
  }
}

void RankFindings::Warn(job::Fault warning) {
  progress_.Notice("heddle: warning: " + warning.message);
  warnings_.push_back(std::move(warning));
}

void RankFindings::Suspect(Board& board, job::Fault finding, const std::string& key) {
  if (strict_) {
    board.Raise(finding);
  } else if (board.IsFirstToReport(key)) {
    Warn(std::move(finding));
  }
}

}  // namespace heddle::launch
