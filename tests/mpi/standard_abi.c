// The calls that heddle makes, in MPI 5's standard ABI, on top of an MPICH that may predate it.
// A handle or a constant of any other ABI gives an error.

#include <stdint.h>
#include <string.h>

typedef uintptr_t Handle;
enum { kWorld = 0x101, kErrorsReturn = 0x143, kByte = 0x247 };
enum { kAnySource = -1, kThreadSerialized = 2048, kError = 13 };
typedef struct {
  int source, tag, error, internal[5];
} Status;

enum { kMpichWorld = 0x44000000, kMpichErrorsReturn = 0x54000001, kMpichByte = 0x4c00010d };
enum { kMpichAnySource = -2, kMpichThreadSerialized = 2 };
typedef struct {
  int count[2], source, tag, error;
} MpichStatus;

// Calls that take no handle, or only one that MPICH made, go straight to MPICH.
int PMPI_Init_thread(int*, char***, int, int*);
int PMPI_Comm_dup(int, int*);
int PMPI_Comm_set_errhandler(int, int);
int PMPI_Allgather(const void*, int, int, void*, int, int, int);
int PMPI_Isend(const void*, int, int, int, int, int, int*);
int PMPI_Irecv(void*, int, int, int, int, int, int*);
int PMPI_Iprobe(int, int, int, int*, MpichStatus*);
int PMPI_Get_count(const MpichStatus*, int, int*);

int MPI_Abi_get_version(int* major, int* minor) {
  *major = 1;
  *minor = 0;
  return 0;
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  if (required != kThreadSerialized) return kError;
  const int code = PMPI_Init_thread(argc, argv, kMpichThreadSerialized, provided);
  *provided = kThreadSerialized;
  return code;
}

int MPI_Comm_dup(Handle comm, Handle* copy) {
  return comm != kWorld ? kError : PMPI_Comm_dup(kMpichWorld, (int*)copy);
}

int MPI_Comm_set_errhandler(Handle comm, Handle handler) {
  return handler != kErrorsReturn ? kError : PMPI_Comm_set_errhandler(comm, kMpichErrorsReturn);
}

int MPI_Allgather(const void* own, int count, Handle type, void* all, int each, Handle all_type,
                  Handle comm) {
  if (type != kByte || all_type != kByte) return kError;
  return PMPI_Allgather(own, count, kMpichByte, all, each, kMpichByte, comm);
}

int MPI_Isend(const void* data, int count, Handle type, int to, int tag, Handle comm,
              Handle* request) {
  return type != kByte ? kError : PMPI_Isend(data, count, kMpichByte, to, tag, comm, (int*)request);
}

int MPI_Irecv(void* data, int count, Handle type, int from, int tag, Handle comm, Handle* request) {
  return type != kByte ? kError
                       : PMPI_Irecv(data, count, kMpichByte, from, tag, comm, (int*)request);
}

int MPI_Iprobe(int from, int tag, Handle comm, int* found, Status* status) {
  if (from != kAnySource) return kError;
  MpichStatus own = {0};
  const int code = PMPI_Iprobe(kMpichAnySource, tag, comm, found, &own);
  *status = (Status){own.source, own.tag, own.error};
  memcpy(status->internal, &own, sizeof(own));
  return code;
}

int MPI_Get_count(const Status* status, Handle type, int* count) {
  MpichStatus own;
  memcpy(&own, status->internal, sizeof(own));
  return type != kByte ? kError : PMPI_Get_count(&own, kMpichByte, count);
}
