#include "heddle/testing/mpi.h"

#include "heddle/core/text.h"

namespace heddle::testing {

CommandResult RunUnderMpi(int count, const std::vector<std::string>& argv,
                          const std::map<std::string, std::string>& environment,
                          const std::string& launcher,
                          const std::vector<std::string>& launcher_flags) {
  const bool mpich =
      Contains(RunCommand({.argv = {launcher, "--version"}}, Deadline::After(60)).output, "HYDRA");
  Command command{.argv = {launcher, "-np", std::to_string(count)}, .environment = environment};
  const std::vector<std::string> flags =
      mpich ? std::vector<std::string>{"-iface", "lo"}
            : std::vector<std::string>{"--oversubscribe", "--bind-to", "none"};
  command.argv.insert(command.argv.end(), flags.begin(), flags.end());
  command.argv.insert(command.argv.end(), launcher_flags.begin(), launcher_flags.end());
  command.argv.insert(command.argv.end(), {"sh", "-c", R"(NCCL_HOSTID=host$$ exec "$@")", "sh"});
  command.argv.insert(command.argv.end(), argv.begin(), argv.end());
  command.environment.insert({{"OMPI_ALLOW_RUN_AS_ROOT", "1"},
                              {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
                              {"OMPI_MCA_pml", "ob1"},
                              {"OMPI_MCA_btl", "self,vader"},
                              {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
                              {"OMPI_MCA_oob_tcp_if_include", "lo"},
                              {"UCX_TLS", "self,posix"},
                              {"UCX_MEM_EVENTS", "no"},  // Its hooks crash under ThreadSanitizer.
                              {"NCCL_SOCKET_IFNAME", "lo"},
                              {"NCCL_IB_DISABLE", "1"},
                              {"NCCL_RAS_ENABLE", "0"},
                              // MPI keeps memory at exit, and its threads order their work unseen.
                              {"LSAN_OPTIONS", "detect_leaks=0"},
                              {"TSAN_OPTIONS", "ignore_noninstrumented_modules=1"}});
  return RunCommand(command, Deadline::After(500));
}

}  // namespace heddle::testing
