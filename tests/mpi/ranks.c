/* An MPI program. Its argument, if any, says what rank 1 does while the others wait for it. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  int rank, size, sum, neighbours, *part, has_part;
  char port[MPI_MAX_PORT_NAME] = "";
  MPI_Comm node;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &part, &has_part);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Allreduce(&rank, &neighbours, 1, MPI_INT, MPI_SUM, node);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1 && !strcmp(mode, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
  if (rank == 1 && !strcmp(mode, "crash")) raise(SIGKILL);
  if (rank == 1 && !strcmp(mode, "publish")) MPI_Publish_name("service", MPI_INFO_NULL, "here");
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (!strcmp(mode, "publish")) MPI_Lookup_name("service", MPI_INFO_NULL, port);
  printf("%d/%d part=%d %s node=%d all=%d%s%s\n", rank, size, has_part ? *part : -1, getenv("SLURMD_NODENAME"),
         neighbours, sum, *port ? " port=" : "", port);
  return MPI_Finalize();
}
