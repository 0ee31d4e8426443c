#include "heddle/comm/mpi.h"

#include <fmt/format.h>

#include <cstdlib>
#include <functional>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/shared_library.h"
#include "heddle/core/text.h"

namespace heddle::comm {
namespace {

using Handle = Mpi::Handle;

// 0 if the launcher does not say.
int LaunchedSize() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name))
      return static_cast<int>(std::strtol(value, nullptr, 10));
  }
  return 0;
}

SharedLibrary OpenLibrary() {
  if (SharedLibrary::Program().Find<void>("MPI_Init_thread")) return SharedLibrary::Program();
  std::vector<std::string> names{"libmpi.so.40", "libmpich.so.12", "libmpi.so.12"};
  if (std::getenv("PMI_SIZE") && !std::getenv("OMPI_COMM_WORLD_SIZE") && !std::getenv("PMIX_RANK"))
    std::swap(names.front(), names.back());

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

// Room for either library's MPI_Status.
struct alignas(8) Status {
  int fields[16] = {};
};

}  // namespace

struct Mpi::Interface {
  Handle Constant(const char* open_mpi_symbol, Handle mpich_value) const {
    return open_mpi ? reinterpret_cast<Handle>(library.Require<void>(open_mpi_symbol))
                    : mpich_value;
  }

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
  bool open_mpi = library.Find<void>("ompi_mpi_comm_world") != nullptr;
  Handle world = Constant("ompi_mpi_comm_world", 0x44000000);
  Handle byte = Constant("ompi_mpi_byte", 0x4c00010d);
  Handle errors_return = Constant("ompi_mpi_errors_return", 0x54000001);
  int any_source = open_mpi ? -1 : -2;
  int source_field = open_mpi ? 0 : 2;

  // Looked up once, since waits call them all the time.
  std::function<void(Handle*, int*, Status*)> test = Function<Handle*, int*, Status*>("MPI_Test");
  std::function<void(int, int, Handle, int*, Status*)> probe =
      Function<int, int, Handle, int*, Status*>("MPI_Iprobe");
};

bool Mpi::Launched() {
  return LaunchedSize() > 1 || (LaunchedSize() == 0 && std::getenv("PMIX_RANK"));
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
  constexpr int kThreadSerialised = 2;
  int provided = 0;
  api_->Invoke("MPI_Init_thread", nullptr, nullptr, kThreadSerialised, &provided);
  if (provided < kThreadSerialised) throw DeviceError(Describe() + " was built without threads");
}

void Mpi::Join() {
  api_->Invoke("MPI_Comm_dup", api_->world, &communicator_);
  api_->Invoke("MPI_Comm_set_errhandler", communicator_, api_->errors_return);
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
  api_->Invoke("MPI_Allgather", own.data(), most_bytes, api_->byte, all.data(), most_bytes,
               api_->byte, communicator_);
  std::vector<std::string> texts;
  for (size_t at = 0; at < all.size(); at += own.size()) texts.emplace_back(&all[at]);
  return texts;
}

void Mpi::Finalise() { api_->Invoke("MPI_Finalize"); }

Handle Mpi::StartSend(const void* data, int bytes, int to, int tag) {
  Handle request = 0;
  api_->Invoke("MPI_Isend", data, bytes, api_->byte, to, tag, communicator_, &request);
  return request;
}

Handle Mpi::StartReceive(void* data, int bytes, int from, int tag) {
  Handle request = 0;
  api_->Invoke("MPI_Irecv", data, bytes, api_->byte, from, tag, communicator_, &request);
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
  api_->probe(api_->any_source, tag, communicator_, &found, &status);
  if (found == 0) return std::nullopt;
  Arrival arrival{status.fields[api_->source_field], 0};
  api_->Invoke("MPI_Get_count", &status, api_->byte, &arrival.bytes);
  return arrival;
}

}  // namespace heddle::comm
