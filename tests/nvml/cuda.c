/* A stand-in for libcuda.so.1, with the calls that the hardware check makes. Like the real one it sees
 * the GPUs whose files it may open, less those that CUDA_VISIBLE_DEVICES hides. It knows no MIG, and
 * cannot compile PTX: its one kernel is built in. With -DLEAKY it sees every GPU, as if unconfined. */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dgx.h"

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, NOT_FOUND = 500 };

static int visible[GPUS], visible_count;

/* The files have no driver behind them, so ENXIO is as far as an allowed open gets. */
static int may_open(int gpu) {
#ifdef LEAKY
  return gpu < GPUS;
#else
  char path[4096];
  snprintf(path, sizeof path, "%s/dev/nvidia%u", DRIVER_ROOT, MINORS[gpu]);
  return open(path, O_RDWR) < 0 && errno == ENXIO;
#endif
}

int cuInit(unsigned flags) {
  const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
  int ordinal = 0;
  (void)flags;
  for (int gpu = 0; gpu < GPUS; gpu++) {
    if (!may_open(gpu)) continue;
    if (!chosen || strchr(chosen, '0' + ordinal)) visible[visible_count++] = gpu;
    ordinal++;
  }
  return visible_count ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *count) {
  *count = visible_count;
  return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
  if (ordinal >= visible_count) return INVALID_DEVICE;
  *device = visible[ordinal];
  return SUCCESS;
}

int cuDeviceGetUuid_v2(unsigned char uuid[16], int device) {
  memset(uuid, 0, 16);
  uuid[15] = device;
  return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
  char path[4096];
  snprintf(path, sizeof path, "%s/state/gpu%d", DRIVER_ROOT, device);
  /* So that the other stand-in shows the GPU at work. */
  FILE *load = fopen(path, "w");
  if (load && fputs("busy 40\nmemory 520\n", load) >= 0) fclose(load);
  *context = &visible[device];
  return SUCCESS;
}

int cuCtxSetCurrent(void *context) { return context ? SUCCESS : INVALID_DEVICE; }

int cuModuleLoadData(const char **module, const char *ptx) {
  *module = ptx;
  return SUCCESS;
}

int cuModuleGetFunction(const char **function, const char *module, const char *name) {
  *function = strstr(module, name);
  return *function ? SUCCESS : NOT_FOUND;
}

int cuMemAlloc_v2(uint64_t *address, size_t size) {
  *address = (uintptr_t)calloc(size, 1);
  return *address ? SUCCESS : OUT_OF_MEMORY;
}

int cuLaunchKernel(const char *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **parameters, void **extra) {
  uint32_t *results = (uint32_t *)(uintptr_t) * (uint64_t *)parameters[0];
  if (!function || grid_x * grid_y * grid_z * block_y * block_z != 1 || shared || stream || extra) return NOT_FOUND;
  for (unsigned thread = 0; thread < block_x; thread++) results[thread] = thread * thread;
  return SUCCESS;
}

int cuMemcpyDtoH_v2(void *host, uint64_t address, size_t size) {
  memcpy(host, (void *)(uintptr_t)address, size);
  return SUCCESS;
}
