#include "heddle/forecast/links.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "heddle/core/error.h"
#include "heddle/fabric/fabric.h"

namespace heddle::forecast {
namespace {

LinkRange Usual() { return UsualLinks(GpuNamed("h100")); }

// As nccl-tests would print it for 64 GB, on nodes of eight.
double BusRate(const std::string& operation, int count, int stride = 1) {
  std::vector<int> ranks(count);
  for (int i = 0; i < count; ++i) ranks[i] = i * stride;
  const double seconds =
      CallSeconds({.operation = operation, .bytes = 64e9}, ranks, 8, Usual().fast);
  return (operation == "all_reduce" ? 2 : 1) * 64.0 * (count - 1) / count / seconds;
}

TEST(CallSeconds, ANodeReachesThePublishedBusBandwidth) {
  EXPECT_NEAR(BusRate("all_reduce", 8), 480, 1);
  EXPECT_NEAR(BusRate("all_reduce", 4), 370, 1);
  EXPECT_NEAR(BusRate("all_gather", 8), 370, 1);
}

TEST(CallSeconds, AGroupHasOnlyTheNetworkCardsOfItsOwnGpus) {
  EXPECT_NEAR(BusRate("all_gather", 64), 8 * 46, 1);
  EXPECT_NEAR(BusRate("all_gather", 16, 4), 2 * 46, 1);
  EXPECT_NEAR(BusRate("all_gather", 8, 8), 46, 1);
  EXPECT_LT(BusRate("all_to_all", 64), 60);
}

TEST(CallSeconds, OneRankTakesNoTime) {
  EXPECT_EQ(CallSeconds({.operation = "all_reduce", .bytes = 1e9}, {3}, 8, Usual().slow), 0);
}

fabric::Report NcclTests(int hosts, int64_t bytes, double bus_rate) {
  std::string log = "# nThread 1 nGpus 1\n";
  for (int rank = 0; rank < 8 * hosts; ++rank)
    log += fmt::format("#  Rank {} Group 0 Pid 7 on n{} device {} [0x1] NVIDIA H100\n", rank,
                       rank / 8, rank % 8);
  log +=
      fmt::format("{0} 1 float sum -1 9.0 1.0 {1} 0 9.0 1.0 {1} 0\n# Out of bounds values : 0 OK\n",
                  bytes, bus_rate);
  return fabric::ParseReport(log);
}

TEST(TakeRatesFrom, ALogOfSeveralHostsGivesTheNetworksRate) {
  LinkRange links = Usual();
  TakeRatesFrom(NcclTests(4, 1 << 30, 80), links);
  EXPECT_DOUBLE_EQ(links.fast.network_rate, 10);
  EXPECT_LT(links.slow.network_rate, 10);
  EXPECT_FALSE(links.has_measured_node);
}

TEST(TakeRatesFrom, ALogOfOneHostGivesTheNodesRate) {
  LinkRange links = Usual();
  TakeRatesFrom(NcclTests(1, 1 << 30, 20), links);
  EXPECT_DOUBLE_EQ(links.fast.ring_rate, 20);
  EXPECT_DOUBLE_EQ(links.fast.all_reduce_rate, 20);
  EXPECT_FALSE(links.has_measured_network);
}

TEST(TakeRatesFrom, SmallMessagesSayNothingOfARate) {
  LinkRange links = Usual();
  EXPECT_THROW(TakeRatesFrom(NcclTests(1, 1024, 0.1), links), UsageError);
}

TEST(TakeRatesFrom, ASlowGpuLowersOnlyTheSlowEnd) {
  LinkRange links = Usual();
  const fabric::Options options{
      .testcases = {"device_to_device_unidir_write_ce"}, .simulate = 8, .faults = {"gpu=1:0.5"}};
  TakeRatesFrom(fabric::ParseReport(ToJson(fabric::Run(options))), links);
  EXPECT_GT(links.fast.ring_rate, 700);
  EXPECT_LT(links.slow.ring_rate, 350);
}

}  // namespace
}  // namespace heddle::forecast
