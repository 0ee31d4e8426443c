// Public.
#pragma once

// Under mpirun or srun a program is one of several processes, which all run the same code and make
// the same meshes and collectives, in the same order and from one thread. Otherwise it is alone,
// and needs no MPI. The first call here, or the first mesh, joins the others; the program's exit
// waits for them. A program that uses MPI itself calls MPI_Init before that.

namespace heddle {

int ProcessIndex();
int ProcessCount();

// How long this process waits for the others before it throws PeerError. The default is
// $HEDDLE_TIMEOUT seconds, or 120.
void SetPeerTimeout(double seconds);

}  // namespace heddle
