#pragma once

#include "heddle/testing/testing.h"

namespace heddle::testing {

// Runs `count` copies of `argv` under Open MPI's or MPICH's launcher, on loopback and shared memory
// alone. NCCL takes each copy for another host, so that they can share one GPU.
CommandResult RunUnderMpi(int count, const std::vector<std::string>& argv,
                          const std::map<std::string, std::string>& environment = {},
                          const std::string& launcher = "mpirun",
                          const std::vector<std::string>& launcher_flags = {});

#define SKIP_WITHOUT_PROGRAM(name) \
  if (!::heddle::FindProgram(name)) GTEST_SKIP() << (name) << " is not installed"

}  // namespace heddle::testing
