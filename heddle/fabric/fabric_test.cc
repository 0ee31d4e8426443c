#include "heddle/fabric/fabric.h"

#include <set>

#include "heddle/core/random.h"
#include "heddle/core/text.h"
#include "heddle/fabric/patterns.h"
#include "heddle/fabric/preflight.h"
#include "heddle/testing/testing.h"

namespace heddle::fabric {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Texts = std::vector<std::string>;

constexpr const char* kPairs = "device_to_device_unidir_write_ce";

Report Simulate(int gpus, const Texts& faults, const Texts& suites = {}, uint64_t seed = 1) {
  return Run({.suites = suites,
              .testcases = suites.empty() ? Texts{kPairs} : Texts(),
              .seed = seed,
              .simulate = gpus,
              .faults = faults});
}

// "gpu in 17; rack_pair".
std::string Causes(const Diagnosis& diagnosis) {
  Texts causes;
  for (const Finding& f : diagnosis.findings) {
    causes.push_back(f.cause + (f.direction.empty() ? "" : " " + f.direction));
    if (!f.gpus.empty()) causes.back() += " " + std::to_string(f.gpus.front());
    if (f.gpus.size() > 1) causes.back() += ".." + std::to_string(f.gpus.back());
    if (!f.racks.empty()) causes.back() += " " + Join(f.racks, "+");
  }
  return Join(causes, "; ");
}

TEST(FabricCatalogue, SuitesHaveNvloomsSizes) {
  for (const auto& [suite, size] : std::map<std::string, size_t>{{"pairwise", 12},
                                                                 {"pairwise-tma", 4},
                                                                 {"pairwise-cft", 4},
                                                                 {"fabric-stress", 32},
                                                                 {"all-to-one", 10},
                                                                 {"rack-aware-all-to-one", 10},
                                                                 {"gpu-to-rack", 20},
                                                                 {"rack-to-rack", 16},
                                                                 {"egm", 8},
                                                                 {"egm-gpu-to-rack", 8},
                                                                 {"multicast", 8},
                                                                 {"multicast-tma", 4},
                                                                 {"multicast-cft", 6},
                                                                 {"latency", 2},
                                                                 {"csv", 1}})
    EXPECT_EQ(Select({.suites = {suite}}).size(), size) << suite;
  EXPECT_EQ(Select({.testcases = {"egm_pairwise_write", "bisect_write_sm"}}).size(), 3U);
  EXPECT_REFUSED(Select({.suites = {"pairwize"}}), "pairwise");
}

TEST(FabricPatterns, RoundsCoverEveryPairOnceWithNoRankTwice) {
  for (const int size : {2, 3, 8, 13}) {
    const std::vector<Gpu> gpus(size);
    const Plan plan = MakePlan(Catalogue().at(kPairs), Topology(gpus), {.rounds = true}, 1);
    EXPECT_LE(plan.size(), 2U * size);
    std::set<std::pair<int, int>> pairs;
    for (const Measurement& round : plan) {
      std::set<int> busy;
      for (const Copy& copy : round)
        EXPECT_TRUE(busy.insert(copy.from.rank).second && busy.insert(copy.to.rank).second &&
                    pairs.insert({copy.from.rank, copy.to.rank}).second);
    }
    EXPECT_EQ(std::ssize(pairs), size * (size - 1));
  }
}

TEST(FabricSimulation, SharesPortsAndTrunksFairly) {
  const Report report = fabric::Run({.testcases = {"all_to_one_device_to_device_write_ce",
                                                   "rack_to_rack_unidir_device_to_device_write_ce",
                                                   "device_to_device_bidir_read_sm"},
                                     .simulate = 80,
                                     .faults = {"trunk=0-1:0.1"},
                                     .noise = 0});
  EXPECT_NEAR(report.results[0].cell(5, 0), 795, 1e-6);
  EXPECT_EQ(report.results[1].cell(1, 2), 1347);
  EXPECT_NEAR(report.results[2].cell(0, 1), 8 * 77.5, 1e-6);
}

TEST(FabricDiagnosis, NamesTheSmallestCause) {
  for (const auto& [gpus, fault, causes] : std::vector<std::tuple<int, std::string, std::string>>{
           {72, "gpu=17:0.944", "gpu 17"},
           {72, "in=3:0.9", "gpu in 3"},
           {72, "out=3:0.9,gpu=40:0.5", "gpu out 3; gpu 40"},
           {72, "pair=3-9:0.85", "pair 3..9"},
           {72, "gpu=3:0.9,pair=3-9:0.5", "gpu 3; pair 3..9"},
           {72, "node=4:0.9", "node 16..19"},
           {72, "gpu=16:0.9,gpu=17:0.9,gpu=18:0.9", "gpu 16; gpu 17; gpu 18"},
           {8, "node=1:0.9", "node 4..7"},
           {4, "gpu=2:0.7", "gpu 2"},
           {2, "out=0:0.5", "pair 0..1"},
           {144, "rack=1:0.9", "rack 72..143 SIM01"},
           {216, "rack=1:0.9", "rack 72..143 SIM01"},
           {216, "trunk=0-2:0.8", "rack_pair SIM00+SIM02"},
           {288, "trunk=0-2:0.8,trunk=1-2:0.8,trunk=3-2:0.8", "rack 144..215 SIM02"},
           {144, "trunk=0-1:0.5", ""},
           {72, "all=0.89", "everything"},
           {72, "corrupt=3-9", "corruption 3..9"},
           {72, "corrupt=9", "corruption 9"}}) {
    EXPECT_EQ(Causes(Simulate(gpus, {fault}).diagnosis), causes) << fault << " of " << gpus;
  }
  EXPECT_THAT(
      Simulate(72, {"gpu=17:0.944"}).diagnosis.findings[0].detail,
      AllOf(HasSubstr("sim004"), HasSubstr("00000009:01:00"), HasSubstr("about 1 of 18 links")));
  EXPECT_THAT(Simulate(144, {"trunk=0-1:0.5"}).diagnosis.notes,
              ElementsAre(HasSubstr("between racks")));
}

TEST(FabricDiagnosis, ALostLinkIsFoundAndHealthIsLeftAloneInEverySuite) {
  Random random(4);
  for (const char* suite : {"pairwise", "fabric-stress", "gpu-to-rack", "all-to-one"}) {
    for (const int gpus : {16, 72, 72, 72, suite[0] == 'f' ? 576 : 80}) {
      const auto rank = static_cast<int>(random.Between(0, gpus - 1));
      EXPECT_EQ(Causes(Simulate(gpus, {}, {suite}, random.Next() >> 1).diagnosis), "")
          << suite << gpus;
      EXPECT_THAT(
          Simulate(gpus, {"gpu=" + std::to_string(rank) + ":0.944"}, {suite}, random.Next() >> 1)
              .diagnosis.gpus,
          ElementsAre(rank))
          << suite << gpus;
    }
  }
}

TEST(FabricDiagnosis, SuspectsOfARoundAreMeasuredAgainAlone) {
  const Report report = fabric::Run(
      {.testcases = {kPairs}, .simulate = 144, .faults = {"gpu=17:0.9"}, .rounds = true});
  EXPECT_EQ(report.results[0].rounds, 2 * 143);
  EXPECT_NEAR(report.results[0].remeasured, 2 * 143, 10);
  EXPECT_EQ(Causes(report.diagnosis), "gpu 17");
}

TEST(FabricDiagnosis, NothingMeasuredIsNeverHealthy) {
  const Diagnosis waived = Simulate(8, {}, {"pairwise-cft"}).diagnosis;
  EXPECT_EQ(waived.verdict, "untested");
  EXPECT_THAT(waived.not_tested, ElementsAre(HasSubstr("13.3")));
  EXPECT_EQ(ParseReport("Running new_test.\nrate (GB/s)\n0 1\n0 5.00 6.00\n").diagnosis.verdict,
            "untested");
  EXPECT_EQ(Simulate(8, {}, {"rack-to-rack"}).diagnosis.verdict, "untested");
  const Report hurried = fabric::Run({.suites = {"pairwise"}, .simulate = 8, .budget = 0.1});
  EXPECT_THAT(hurried.diagnosis.not_tested, ::testing::Contains(HasSubstr("time budget")));
  EXPECT_LT(hurried.results.size(), 3U);
}

TEST(FabricDiagnosis, ABaselineShowsWhatPeersCannot) {
  const Report baseline = Simulate(144, {"gpu=5:0.8"});
  EXPECT_EQ(Compare(baseline, Simulate(144, {"gpu=5:0.8"}, {}, 2)).verdict, "healthy");
  EXPECT_EQ(Compare(baseline, Simulate(144, {}, {}, 2)).verdict, "healthy");
  EXPECT_EQ(Causes(Compare(baseline, Simulate(144, {"gpu=5:0.8,all=0.95"}, {}, 2))), "everything");
  EXPECT_EQ(Causes(Compare(baseline, Simulate(144, {"trunk=0-1:0.7"}, {}, 2))), "rack_pair");
  EXPECT_EQ(Causes(Compare(baseline, Simulate(140, {"gpu=9:0.94"}, {}, 2))), "missing_gpus; gpu 9");
  EXPECT_EQ(Compare(baseline, Simulate(144, {}, {"bisect"})).verdict, "untested");
}

TEST(FabricPreflight, NamesTheOddHostWithARemedy) {
  std::vector<Gpu> gpus;
  for (int rank = 0; rank < 11; ++rank)
    gpus.push_back({.host = "n" + std::to_string(rank / 2),
                    .driver = "580.1",
                    .imex = "channel0",
                    .clique = "a.1",
                    .fabric_state = "completed",
                    .links = 18});
  EXPECT_THAT(Preflight(Topology(gpus), 11), IsEmpty());
  gpus[0].driver = gpus[1].driver = "570.9";
  gpus[2].clique = "a.2";
  gpus[4].imex = gpus[5].imex = "none";
  gpus[6].fabric_state = "in progress";
  gpus[9].links = 17;
  const Diagnosis found{.findings = Preflight(Topology(gpus), 12)};
  EXPECT_EQ(Causes(found),
            "missing_gpus; driver 0..1; clique 2; imex 4..5; fabric_state 6; links 9");
  EXPECT_THAT(found.findings[0].detail, HasSubstr("n5 has 1 of 2"));
  EXPECT_THAT(found.findings[3].detail, AllOf(HasSubstr("n2"), HasSubstr("nvidia-imex")));
}

TEST(FabricFiles, OurTextAndJsonReadBackToTheSameDiagnosis) {
  for (const char* suite : {"pairwise", "fabric-stress", "gpu-to-rack", "all-to-one", "multicast",
                            "egm", "host", "nccl", "rack-to-rack"}) {
    for (const bool rich : {false, true}) {
      const Report report =
          fabric::Run({.suites = {suite},
                       .rich = rich,
                       .simulate = suite[0] == 'r' ? 216 : 16,
                       .faults = {suite[0] == 'r' ? "trunk=0-2:0.5" : "gpu=5:0.2"}});
      const std::string json = ToJson(report);
      EXPECT_EQ(ToText(ParseReport(json)).size(), ToText(report).size()) << suite;
      EXPECT_EQ(Causes(ParseReport(json).diagnosis), Causes(report.diagnosis)) << suite;
      const Report from_text = ParseReport(ToText(report));
      EXPECT_EQ(from_text.diagnosis.gpus, report.diagnosis.gpus) << suite;
      EXPECT_EQ(from_text.diagnosis.verdict, report.diagnosis.verdict) << suite;
      EXPECT_EQ(from_text.backend, "simulated");
    }
  }
}

std::string Log(const char* name) { return ReadFile(Path("tests/fabric") / name); }

TEST(FabricFiles, LogsAsPeoplePasteThemReadLikeCleanOnes) {
  for (const auto& [name, causes] : {std::pair{"nvloom.txt", "gpu out 2"},
                                     {"nvbandwidth.txt", "gpu out 2; direction_gap in"},
                                     {"nvbandwidth.json", "gpu out 2"},
                                     {"p2p.txt", "gpu out 2"},
                                     {"matrix.csv", "gpu out 2"},
                                     {"report_schema_1.json", "gpu out 2"}}) {
    const std::string clean = Log(name);
    const auto prefixed = [&](const std::string& prefix) {
      return prefix + ReplaceAll(clean, "\n", "\n" + prefix);
    };
    for (const std::string& text :
         {clean, ReplaceAll(clean, "\t", "    "), ReplaceAll(clean, "\n", "\r\n"),
          "\xef\xbb\xbf" + clean, "\x1b[1;32m" + clean + "\x1b[0m", std::string(Trim(clean)),
          prefixed("[1,0]<stdout>:"), prefixed(" 0: "), prefixed("2026-01-05T10:00:00Z "),
          prefixed("> "), "```\n" + clean + "```\n"})
      EXPECT_EQ(Causes(ParseReport(text).diagnosis), causes) << text;
  }
  const std::string matrix = Log("matrix.csv");
  for (const std::string& text :
       {ReplaceAll(ReplaceAll(matrix, ",", ";"), ".", ","), ReplaceAll(matrix, ",", "\t"),
        ReplaceAll(matrix, "\n", ",\n"), "Rates in GB/s\n" + matrix, matrix + "Total,9,9,9,9\n",
        "," + ReplaceAll(matrix, "\n", "\n,"), std::string("0 9 9 9\n9 0 9 9\n4 4 0 4\n9 9 9 0\n")})
    EXPECT_EQ(Causes(ParseReport(text).diagnosis), "gpu out 2") << text;
}

TEST(FabricFiles, ALogThatIsCutAnywhereInventsNoFault) {
  for (const char* name :
       {"nvloom.txt", "nvbandwidth.txt", "p2p.txt", "matrix.csv", "report_schema_1.json"}) {
    const std::string text = Log(name);
    for (size_t length = 0; length < text.size(); ++length) {
      try {
        for (const Finding& finding : ParseReport(text.substr(0, length)).diagnosis.findings)
          ASSERT_TRUE(finding.gpus.empty() ||
                      std::count(finding.gpus.begin(), finding.gpus.end(), 2) == 1)
              << text.substr(0, length) << "\n"
              << finding.detail;
      } catch (const UsageError&) {
        ASSERT_TRUE(Contains(name, "json") || length < text.size() / 2) << text.substr(0, length);
      }
    }
  }
}

TEST(FabricFiles, NonsenseIsRefusedWithItsReason) {
  EXPECT_REFUSED(ParseReport(" \n"), "empty");
  using std::literals::operator""sv;
  for (const std::string_view utf16 : {"\xff\xfe#\0\n\0"sv, "\xfe\xff\0#\0\n"sv, "#\0\n\0"sv})
    EXPECT_REFUSED(ParseReport(utf16), "UTF-16");
  EXPECT_REFUSED(ParseReport(",a,b,c\n\"a\nx\",,5,5\nb,5,,5\nc,5,5,\n"), "unmatched quote");
  EXPECT_REFUSED(ParseReport("hello there\n"), "no matrix");
  EXPECT_REFUSED(ParseReport("5,6,7\n5,fast,7\n5,6,7\n"), "'fast' in row 2");
  EXPECT_REFUSED(ParseReport("{\"matrix\":" + std::string(1000, '[') + "}"), "nested deeper");
  EXPECT_REFUSED(ParseReport(R"({"schema": 2})"), "later heddle");
  EXPECT_REFUSED(ParseReport(R"({"matrix": [[1, 2], [3]]})"), "differ in length");
}

}  // namespace
}  // namespace heddle::fabric
