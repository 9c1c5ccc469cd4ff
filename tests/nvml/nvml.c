/* A stand-in for libnvidia-ml.so.1, with the calls that discovery makes. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "dgx.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
enum { MIG_SLOTS = 7, CORES_PER_SOCKET = 56, CORES = 112, WORD_BITS = 8 * sizeof(unsigned long) };
enum { FIRST_BUS = 0x18, SWITCHES = 4, REMOTE_GPU = 0, REMOTE_SWITCH = 2 };

#ifdef BRIDGED
enum { IS_BRIDGED = 1, LINKS = 12 };
#else
enum { IS_BRIDGED = 0, LINKS = 18 };
#endif

struct pci_info {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

/* An instance has a profile, and a GPU none. */
struct device {
  unsigned gpu;
  const char *profile;
  unsigned gpu_instance;
};

static const struct device WHOLE[GPUS] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}};
/* As on real hardware, slots have gaps and instance ids are not dense. */
static const struct device SLOTS[MIG_SLOTS] = {
    [0] = {GPUS - 1, "3g.40gb", 2},
    [2] = {GPUS - 1, "1g.10gb", 9},
    [3] = {GPUS - 1, "1g.10gb", 7},
};

static int is_partitioned(const struct device *device) {
#ifdef MIG
  return device->gpu == GPUS - 1;
#else
  (void)device;
  return 0;
#endif
}

static int fits(int length, unsigned size) { return (unsigned)length < size ? SUCCESS : INSUFFICIENT_SIZE; }

int nvmlInit_v2(void) { return SUCCESS; }

int nvmlInitWithFlags(unsigned flags) { return flags == 0 ? SUCCESS : INVALID_ARGUMENT; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) { return fits(snprintf(text, size, "570.00"), size); }

int nvmlDeviceGetCount_v2(unsigned *count) {
  /* A stuck driver answers nobody. This one is stuck while the file exists, and says so in it. */
  FILE *hang = fopen(DRIVER_ROOT "/hang", "r+");
  if (hang) {
    fputs("waiting\n", hang);
    fclose(hang);
    while (access(DRIVER_ROOT "/hang", F_OK) == 0) usleep(10000);
  }
  *count = GPUS;
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const struct device **device) {
  if (index >= GPUS) return INVALID_ARGUMENT;
  if ((int)index == LOST) return GPU_IS_LOST;
  *device = &WHOLE[index];
  return SUCCESS;
}

int nvmlDeviceGetName(const struct device *device, char *text, unsigned size) {
  const char *profile = device->profile;
  return fits(snprintf(text, size, "NVIDIA H100 80GB HBM3%s%s", profile ? " MIG " : "", profile ? profile : ""), size);
}

int nvmlDeviceGetUUID(const struct device *device, char *text, unsigned size) {
  const char *kind = device->profile ? "MIG" : "GPU";
  unsigned number = device->profile ? device->gpu_instance : device->gpu;
  return fits(snprintf(text, size, "%s-00000000-0000-0000-0000-%012x", kind, number), size);
}

int nvmlDeviceGetMinorNumber(const struct device *device, unsigned *minor) {
  if (device->profile) return NOT_SUPPORTED;
  *minor = MINORS[device->gpu];
  return SUCCESS;
}

/* Four GPUs hang off each socket, whose second threads are numbered after all first ones. */
int nvmlDeviceGetCpuAffinity(const struct device *device, unsigned words, unsigned long *mask) {
  memset(mask, 0, words * sizeof *mask);
  for (unsigned cpu = 0; cpu < 2 * CORES && cpu / WORD_BITS < words; cpu++) {
    if (cpu % CORES / CORES_PER_SOCKET == device->gpu / 4) mask[cpu / WORD_BITS] |= 1UL << cpu % WORD_BITS;
  }
  return SUCCESS;
}

int nvmlDeviceGetMigMode(const struct device *device, unsigned *current, unsigned *pending) {
  *current = *pending = is_partitioned(device);
  return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(const struct device *device, unsigned *count) {
  *count = device->profile ? 0 : MIG_SLOTS;
  return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(const struct device *device, unsigned slot, const struct device **instance) {
  if (slot >= MIG_SLOTS) return INVALID_ARGUMENT;
  if (!is_partitioned(device) || !SLOTS[slot].profile) return NOT_FOUND;
  *instance = &SLOTS[slot];
  return SUCCESS;
}

int nvmlDeviceGetGpuInstanceId(const struct device *device, unsigned *id) {
  *id = device->gpu_instance;
  return device->profile ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeInstanceId(const struct device *device, unsigned *id) {
  *id = 0;
  return device->profile ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetPciInfo_v3(const struct device *device, struct pci_info *pci) {
  *pci = (struct pci_info){.bus = FIRST_BUS + device->gpu};
  return SUCCESS;
}

int nvmlDeviceGetNvLinkState(const struct device *device, unsigned link, unsigned *is_active) {
  if (device->profile || link >= LINKS) return INVALID_ARGUMENT;
  *is_active = (int)device->gpu != UNLINKED;
  return SUCCESS;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(const struct device *device, unsigned link, unsigned *type) {
  if (device->profile || link >= LINKS) return INVALID_ARGUMENT;
  *type = IS_BRIDGED ? REMOTE_GPU : REMOTE_SWITCH;
  return SUCCESS;
}

/* A switch has an address too, which is no GPU's. */
int nvmlDeviceGetNvLinkRemotePciInfo_v2(const struct device *device, unsigned link, struct pci_info *pci) {
  if (device->profile || link >= LINKS) return INVALID_ARGUMENT;
  *pci = (struct pci_info){.bus = IS_BRIDGED ? FIRST_BUS + (device->gpu ^ 2) : link % SWITCHES};
  return SUCCESS;
}
