#pragma once

// The few MPI calls that heddle makes. The library is opened at run time, through any of the three
// binary interfaces in use. So one build serves Open MPI, the MPICH family (Intel MPI, MVAPICH,
// Cray MPICH) and MPI 5's standard ABI, and starts where there is none. Failed calls throw
// PeerError.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace heddle::comm {

class Mpi {
 public:
  // An int for MPICH, and a pointer for the others. Both travel in a register.
  using Handle = uintptr_t;

  // Whether mpirun or srun started this program as one of several.
  static bool Launched();

  // Opens the library that suits the launcher. Throws DeviceError.
  Mpi();
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;
  ~Mpi();

  std::string Describe() const;
  bool IsInitialised() const;
  bool IsFinalised() const;

  // These four block, without a deadline. Join makes a communicator of heddle's own.
  void Initialise();
  void Join();
  std::vector<std::string> AllGather(const std::string& text, int most_bytes);
  void Finalise();

  int rank() const { return rank_; }
  int size() const { return size_; }

  Handle StartSend(const void* data, int bytes, int to, int tag);
  Handle StartReceive(void* data, int bytes, int from, int tag);
  // May be asked again after it has said yes.
  bool IsDone(Handle& request);

  struct Arrival {
    int from;
    int bytes;
  };
  std::optional<Arrival> Probe(int tag);

 private:
  struct Interface;
  std::unique_ptr<const Interface> api_;
  Handle communicator_ = 0;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace heddle::comm
