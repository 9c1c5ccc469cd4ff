/* What the parts of the stand-in for libnvidia-ml.so.1 share. Tests script it through files in DRIVER_ROOT/state:
 *
 *   gpuN  lines of a name and a number: busy, sm and tensor (percent), memory (MiB), watts, ecc (a count), links
 *         (how many are up), lost, in_use (MIG mode cannot change), stall_ms (idle for the second half of each period)
 *   xids  a line "GPU XID INSTANCE" for each event, with -1 for no instance
 *   migN  its MIG mode, and for each of 7 slots a profile's id or -1, an instance's id, and whether that can compute
 */
#include <stdio.h>
#include <string.h>

#include "dgx.h"

enum {
  SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10,
  GPU_IS_LOST = 15, IN_USE = 19, INSUFFICIENT_RESOURCES = 23, VERSION_MISMATCH = 25
};
enum { MIG_SLOTS = 7, MEMORY_MB = 81559 };

/* `place` is 0 for a GPU, and for an instance 1 more than its slot. */
struct device {
  unsigned gpu, place;
};

struct profile {
  const char *name;
  int number, id;
  unsigned slices, most, memory_mb;
};

struct layout {
  int is_on;
  struct { int profile_id, id, can_compute; } slots[MIG_SLOTS];
};

const struct device *handle(unsigned gpu, unsigned place);
struct layout layout_of(unsigned gpu);
/* NULL for a GPU, and for an instance that does not exist. */
const struct profile *profile_of(const struct device *device);
double scripted(unsigned gpu, const char *name, double otherwise);
FILE *open_state(const char *name, unsigned gpu, const char *mode);
