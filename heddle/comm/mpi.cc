#include "heddle/comm/mpi.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/shared_library.h"
#include "heddle/core/text.h"

namespace heddle::comm {
namespace {

using Handle = Mpi::Handle;

// 0 if the variable is not set.
int NumberIn(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? static_cast<int>(std::strtol(value, nullptr, 10)) : 0;
}

// Under -pmi-port, MPICH's launcher Hydra gives an address at which to ask for the job's size.
bool HasPmiPort() { return std::getenv("PMI_PORT") && std::getenv("PMI_ID"); }

// The job has at least this many processes. 0 if the launcher does not say.
int LaunchedSize() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (std::getenv(name)) return NumberIn(name);
  }
  // Within a Slurm job, the step's tasks are Hydra's proxies.
  if (HasPmiPort()) return std::max(NumberIn("MPI_LOCALNRANKS"), NumberIn("PMI_ID") + 1);
  return NumberIn("SLURM_STEP_NUM_TASKS");
}

SharedLibrary OpenLibrary() {
  if (SharedLibrary::Program().Find<void>("MPI_Init_thread")) return SharedLibrary::Program();
  const bool prefers_mpich = (std::getenv("PMI_SIZE") || HasPmiPort()) &&
                             !std::getenv("OMPI_COMM_WORLD_SIZE") && !std::getenv("PMIX_RANK");
  using Names = std::vector<std::string>;
  const Names names =
      prefers_mpich ? Names{"libmpi.so.12", "libmpich.so.12", "libmpi_abi.so.1", "libmpi.so.40"}
                    : Names{"libmpi.so.40", "libmpich.so.12", "libmpi.so.12", "libmpi_abi.so.1"};

  // The launcher's own library comes before the system's.
  std::vector<std::string> paths;
  std::error_code ignored;
  const Path launcher = std::filesystem::canonical(FindProgram("mpirun").value_or(""), ignored);
  for (const std::string& name : names) {
    if (!launcher.empty()) paths.push_back(launcher.parent_path().parent_path() / "lib" / name);
    paths.push_back(name);
  }
  if (const char* chosen = std::getenv("HEDDLE_MPI_LIBRARY")) paths = {chosen};
  std::string reason;
  for (const std::string& path : paths) {
    try {
      return SharedLibrary(path, /*global=*/true);
    } catch (const UsageError& error) {
      reason = error.what();
    }
  }
  throw DeviceError(
      fmt::format("no MPI library could be opened ({}). Put its folder on LD_LIBRARY_PATH, or name "
                  "it in HEDDLE_MPI_LIBRARY.",
                  reason));
}

// Room for any library's MPI_Status.
struct alignas(8) Status {
  int fields[16] = {};
};

// What differs between the binary interfaces.
struct Abi {
  Handle world;
  Handle byte;
  Handle errors_return;
  int any_source;
  int thread_serialised;
  int source_field;  // The position of MPI_SOURCE in a Status.
};

constexpr Abi kStandardAbi{.world = 0x101,
                           .byte = 0x247,
                           .errors_return = 0x143,
                           .any_source = -1,
                           .thread_serialised = 2048,
                           .source_field = 0};
constexpr Abi kMpichAbi{.world = 0x44000000,
                        .byte = 0x4c00010d,
                        .errors_return = 0x54000001,
                        .any_source = -2,
                        .thread_serialised = 2,
                        .source_field = 2};

Abi AbiOf(const SharedLibrary& library) {
  // Every library of MPI 5 has this call. One that keeps an ABI of its own answers -1.
  int major = -1;
  int minor = -1;
  if (auto* get_version = library.Find<int(int*, int*)>("MPI_Abi_get_version"))
    get_version(&major, &minor);
  if (major == 1) return kStandardAbi;
  if (major != -1) {
    throw DeviceError(fmt::format(
        "the MPI library has version {}.{} of the standard ABI, and heddle knows version 1. "
        "Name that MPI's libmpi.so in HEDDLE_MPI_LIBRARY.",
        major, minor));
  }
  if (library.Find<void>("ompi_mpi_comm_world") == nullptr) return kMpichAbi;
  const auto address = [&](const char* symbol) {
    return reinterpret_cast<Handle>(library.Require<void>(symbol));
  };
  return {.world = address("ompi_mpi_comm_world"),
          .byte = address("ompi_mpi_byte"),
          .errors_return = address("ompi_mpi_errors_return"),
          .any_source = -1,
          .thread_serialised = 2,
          .source_field = 0};
}

}  // namespace

struct Mpi::Interface {
  template <typename... Arguments>
  std::function<void(Arguments...)> Function(const char* name) const {
    return [name, function = library.Require<int(Arguments...)>(name)](Arguments... arguments) {
      if (const int code = function(arguments...))
        throw PeerError(fmt::format("{} failed with MPI error {}", name, code));
    };
  }

  template <typename... Arguments>
  void Invoke(const char* name, Arguments... arguments) const {
    Function<Arguments...>(name)(arguments...);
  }

  bool Flag(const char* name) const {
    int flag = 0;
    Invoke(name, &flag);
    return flag != 0;
  }

  SharedLibrary library = OpenLibrary();
  Abi abi = AbiOf(library);

  // Looked up once, since waits call them all the time.
  std::function<void(Handle*, int*, Status*)> test = Function<Handle*, int*, Status*>("MPI_Test");
  std::function<void(int, int, Handle, int*, Status*)> probe =
      Function<int, int, Handle, int*, Status*>("MPI_Iprobe");
};

bool Mpi::Launched() {
  return LaunchedSize() > 1 || HasPmiPort() || (LaunchedSize() == 0 && std::getenv("PMIX_RANK"));
}

Mpi::Mpi() : api_(std::make_unique<Interface>()) {}

Mpi::~Mpi() = default;

std::string Mpi::Describe() const {
  std::string text(8192, '\0');
  int length = 0;
  api_->Invoke("MPI_Get_library_version", text.data(), &length);
  return ReplaceAll(Split(text, {",\n\0", 3})[0], "\t", " ");
}

bool Mpi::IsInitialised() const { return api_->Flag("MPI_Initialized"); }

bool Mpi::IsFinalised() const { return api_->Flag("MPI_Finalized"); }

void Mpi::Initialise() {
  const int required = api_->abi.thread_serialised;
  int provided = 0;
  api_->Invoke("MPI_Init_thread", nullptr, nullptr, required, &provided);
  if (provided < required) throw DeviceError(Describe() + " was built without threads");
}

void Mpi::Join() {
  api_->Invoke("MPI_Comm_dup", api_->abi.world, &communicator_);
  api_->Invoke("MPI_Comm_set_errhandler", communicator_, api_->abi.errors_return);
  api_->Invoke("MPI_Comm_rank", communicator_, &rank_);
  api_->Invoke("MPI_Comm_size", communicator_, &size_);
  if (LaunchedSize() <= size_) return;
  throw DeviceError(fmt::format(
      "the launcher started {} processes, but {} sees {}. Use that MPI's own mpirun, give srun "
      "--mpi=pmix or --mpi=pmi2, or name the launcher's library in HEDDLE_MPI_LIBRARY.",
      LaunchedSize(), Describe(), size_));
}

std::vector<std::string> Mpi::AllGather(const std::string& text, int most_bytes) {
  std::string own = text.substr(0, most_bytes - 1);
  own.resize(most_bytes);
  std::string all(own.size() * size_, '\0');
  api_->Invoke("MPI_Allgather", own.data(), most_bytes, api_->abi.byte, all.data(), most_bytes,
               api_->abi.byte, communicator_);
  std::vector<std::string> texts;
  for (size_t at = 0; at < all.size(); at += own.size()) texts.emplace_back(&all[at]);
  return texts;
}

void Mpi::Finalise() { api_->Invoke("MPI_Finalize"); }

Handle Mpi::StartSend(const void* data, int bytes, int to, int tag) {
  Handle request = 0;
  api_->Invoke("MPI_Isend", data, bytes, api_->abi.byte, to, tag, communicator_, &request);
  return request;
}

Handle Mpi::StartReceive(void* data, int bytes, int from, int tag) {
  Handle request = 0;
  api_->Invoke("MPI_Irecv", data, bytes, api_->abi.byte, from, tag, communicator_, &request);
  return request;
}

bool Mpi::IsDone(Handle& request) {
  int done = 0;
  Status status;
  api_->test(&request, &done, &status);
  return done != 0;
}

std::optional<Mpi::Arrival> Mpi::Probe(int tag) {
  int found = 0;
  Status status;
  api_->probe(api_->abi.any_source, tag, communicator_, &found, &status);
  if (found == 0) return std::nullopt;
  Arrival arrival{status.fields[api_->abi.source_field], 0};
  api_->Invoke("MPI_Get_count", &status, api_->abi.byte, &arrival.bytes);
  return arrival;
}

}  // namespace heddle::comm
