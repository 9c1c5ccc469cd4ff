/* A stand-in for libnvidia-ml.so.1, and its calls for discovery. */
#include <unistd.h>

#include "nvml.h"

enum { CORES_PER_SOCKET = 56, CORES = 112, WORD_BITS = 8 * sizeof(unsigned long) };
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

const struct device *handle(unsigned gpu, unsigned place) {
  static struct device all[GPUS][1 + MIG_SLOTS];
  all[gpu][place] = (struct device){gpu, place};
  return &all[gpu][place];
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
  if ((int)index == LOST || scripted(index, "lost", 0)) return GPU_IS_LOST;
  *device = handle(index, 0);
  return SUCCESS;
}

int nvmlDeviceGetName(const struct device *device, char *text, unsigned size) {
  const char *profile = profile_of(device) ? profile_of(device)->name : NULL;
  return fits(snprintf(text, size, "NVIDIA H100 80GB HBM3%s%s", profile ? " MIG " : "", profile ? profile : ""), size);
}

int nvmlDeviceGetUUID(const struct device *device, char *text, unsigned size) {
  const char *kind = device->place ? "MIG" : "GPU";
  unsigned number = device->place ? (unsigned)layout_of(device->gpu).slots[device->place - 1].id : device->gpu;
  unsigned parent = device->place ? GPUS - 1 - device->gpu : 0;
  return fits(snprintf(text, size, "%s-00000000-0000-0000-%04x-%012x", kind, parent, number), size);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, const struct device **device) {
  char own[96];
  for (unsigned at = 0; at < GPUS * (1 + MIG_SLOTS); at++) {
    *device = handle(at % GPUS, at / GPUS);
    if ((*device)->place && !profile_of(*device)) continue;
    nvmlDeviceGetUUID(*device, own, sizeof own);
    if (strcmp(own, uuid) == 0) return scripted((*device)->gpu, "lost", 0) ? GPU_IS_LOST : SUCCESS;
  }
  return NOT_FOUND;
}

int nvmlDeviceGetMinorNumber(const struct device *device, unsigned *minor) {
  if (device->place) return NOT_SUPPORTED;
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

int nvmlDeviceGetPciInfo_v3(const struct device *device, struct pci_info *pci) {
  *pci = (struct pci_info){.bus = FIRST_BUS + device->gpu};
  return SUCCESS;
}

int nvmlDeviceGetNvLinkState(const struct device *device, unsigned link, unsigned *is_active) {
  if (device->place || link >= LINKS) return INVALID_ARGUMENT;
  *is_active = (int)device->gpu != UNLINKED && link < scripted(device->gpu, "links", LINKS);
  return SUCCESS;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(const struct device *device, unsigned link, unsigned *type) {
  if (device->place || link >= LINKS) return INVALID_ARGUMENT;
  *type = IS_BRIDGED ? REMOTE_GPU : REMOTE_SWITCH;
  return SUCCESS;
}

/* A switch has an address too, which is no GPU's. */
int nvmlDeviceGetNvLinkRemotePciInfo_v2(const struct device *device, unsigned link, struct pci_info *pci) {
  if (device->place || link >= LINKS) return INVALID_ARGUMENT;
  *pci = (struct pci_info){.bus = IS_BRIDGED ? FIRST_BUS + (device->gpu ^ 2) : link % SWITCHES};
  return SUCCESS;
}
