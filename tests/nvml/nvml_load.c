/* The stand-in's load, errors and events. */
#include <stdlib.h>
#include <time.h>

#include "nvml.h"

enum { XID_EVENT = 8, UNCORRECTED = 1, VOLATILE = 0 };
enum { GRAPHICS = 1, SM = 2, TENSOR = 5, DRAM = 10, PCIE_TX = 20, PCIE_RX = 21, NVLINK_RX = 60, NVLINK_TX = 61 };

struct memory {
  unsigned version;
  unsigned long long total, reserved, free, used;
};

struct event_set {
  long read_up_to;
  unsigned registered;
};

struct event {
  const struct device *device;
  unsigned long long type, data;
  unsigned gpu_instance, compute_instance;
};

struct sample {
  unsigned gpu;
  int is_of_instance;
  double at;
};

struct metrics {
  unsigned version, count;
  const struct sample *first, *second;
  struct { unsigned id; int status; double value; const char *short_name, *long_name, *unit; } all[];
};

FILE *open_state(const char *name, unsigned gpu, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/state/%s%u", DRIVER_ROOT, name, gpu);
  return fopen(path, mode);
}

double scripted(unsigned gpu, const char *name, double otherwise) {
  FILE *file = open_state("gpu", gpu, "re");
  char key[32];
  double value;
  while (file && fscanf(file, "%31s %lf", key, &value) == 2) {
    if (strcmp(key, name) == 0) otherwise = value;
  }
  if (file) fclose(file);
  return otherwise;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static int status_of(unsigned gpu) { return scripted(gpu, "lost", 0) ? GPU_IS_LOST : SUCCESS; }

static double activity(unsigned gpu, const char *name) {
  long period = scripted(gpu, "stall_ms", 0);
  int is_stalled = period && (long)(seconds() * 1000) % period >= period / 2;
  return is_stalled ? 0 : scripted(gpu, name, scripted(gpu, "busy", 0));
}

int nvmlDeviceGetUtilizationRates(const struct device *device, unsigned rates[2]) {
  if (layout_of(device->gpu).is_on) return NOT_SUPPORTED;
  rates[0] = activity(device->gpu, "busy");
  rates[1] = rates[0] / 2;
  return status_of(device->gpu);
}

int nvmlDeviceGetMemoryInfo_v2(const struct device *device, struct memory *memory) {
  if (memory->version != (sizeof *memory | 2 << 24)) return VERSION_MISMATCH;
  const struct profile *profile = profile_of(device);
  if (device->place && !profile) return INVALID_ARGUMENT;
  memory->total = (unsigned long long)(profile ? profile->memory_mb : MEMORY_MB) << 20;
  memory->used = (unsigned long long)scripted(device->gpu, "memory", 0) << 20;
  memory->free = memory->total - memory->used;
  return status_of(device->gpu);
}

int nvmlDeviceGetPowerUsage(const struct device *device, unsigned *milliwatts) {
  *milliwatts = 1000 * scripted(device->gpu, "watts", 70);
  return device->place ? NOT_SUPPORTED : status_of(device->gpu);
}

int nvmlDeviceGetTotalEnergyConsumption(const struct device *device, unsigned long long *millijoules) {
  static double total[GPUS], counted_at[GPUS];
  unsigned gpu = device->gpu;
  double watts = scripted(gpu, "watts", 70), now = seconds();
  total[gpu] += counted_at[gpu] ? 1000 * watts * (now - counted_at[gpu]) : 0;
  counted_at[gpu] = now;
  *millijoules = total[gpu];
  return device->place ? NOT_SUPPORTED : status_of(gpu);
}

int nvmlDeviceGetTotalEccErrors(const struct device *device, int type, int counter, unsigned long long *count) {
  *count = type == UNCORRECTED && counter == VOLATILE ? scripted(device->gpu, "ecc", 0) : 1000;
  return status_of(device->gpu);
}

/* A set hears only of what happens after it is made. */
int nvmlEventSetCreate(struct event_set **set) {
  *set = calloc(1, sizeof **set);
  FILE *file = fopen(DRIVER_ROOT "/state/xids", "re");
  if (file && fseek(file, 0, SEEK_END) == 0) (*set)->read_up_to = ftell(file);
  if (file) fclose(file);
  return SUCCESS;
}

int nvmlEventSetFree(struct event_set *set) {
  free(set);
  return SUCCESS;
}

int nvmlDeviceRegisterEvents(const struct device *device, unsigned long long types, struct event_set *set) {
  if (device->place) return NOT_SUPPORTED;
  if (types & XID_EVENT) set->registered |= 1u << device->gpu;
  return SUCCESS;
}

int nvmlEventSetWait_v2(struct event_set *set, struct event *event, unsigned timeout_ms) {
  FILE *file = fopen(DRIVER_ROOT "/state/xids", "re");
  char line[64];
  unsigned gpu, xid;
  int instance, status = timeout_ms ? INVALID_ARGUMENT : TIMEOUT;
  if (!file) return status;
  fseek(file, set->read_up_to, SEEK_SET);
  while (status == TIMEOUT && fgets(line, sizeof line, file) && strchr(line, '\n')) {
    set->read_up_to = ftell(file);
    if (sscanf(line, "%u %u %d", &gpu, &xid, &instance) == 3 && set->registered >> gpu & 1) {
      *event = (struct event){handle(gpu, 0), XID_EVENT, xid, instance, instance < 0 ? instance : 0};
      status = SUCCESS;
    }
  }
  fclose(file);
  return status;
}

int nvmlGpmQueryDeviceSupport(const struct device *device, unsigned support[2]) {
#ifdef NO_COUNTERS
  support[1] = 0;
#else
  support[1] = 1;
#endif
  return status_of(device->gpu);
}

int nvmlGpmSampleAlloc(struct sample **sample) {
  *sample = calloc(1, sizeof **sample);
  return SUCCESS;
}

int nvmlGpmSampleFree(struct sample *sample) {
  free(sample);
  return SUCCESS;
}

int nvmlGpmSampleGet(const struct device *device, struct sample *sample) {
  *sample = (struct sample){device->gpu, 0, seconds()};
  return device->place ? INVALID_ARGUMENT : status_of(device->gpu);
}

/* It takes the GPU's handle, and the instance's id. */
int nvmlGpmMigSampleGet(const struct device *device, unsigned instance, struct sample *sample) {
  struct layout layout = layout_of(device->gpu);
  *sample = (struct sample){device->gpu, 1, seconds()};
  for (int slot = 0; slot < MIG_SLOTS && !device->place; slot++) {
    if (layout.slots[slot].profile_id >= 0 && layout.slots[slot].id == (int)instance) return status_of(device->gpu);
  }
  return INVALID_ARGUMENT;
}

int nvmlGpmMetricsGet(struct metrics *metrics) {
  unsigned gpu = metrics->second->gpu;
  if (metrics->second->at - metrics->first->at < 0.1) return INVALID_ARGUMENT;
  double busy = activity(gpu, "busy");
  for (unsigned at = 0; at < metrics->count; at++) {
    unsigned id = metrics->all[at].id;
    int is_link = id == NVLINK_RX || id == NVLINK_TX;
    metrics->all[at].status = is_link && metrics->second->is_of_instance ? NOT_SUPPORTED : SUCCESS;
    metrics->all[at].short_name = metrics->all[at].long_name = metrics->all[at].unit = "";
    /* Traffic is in MiB a second. */
    metrics->all[at].value = id == GRAPHICS ? busy
                             : id == SM     ? activity(gpu, "sm")
                             : id == TENSOR ? activity(gpu, "tensor")
                             : id == DRAM   ? busy / 2
                             : is_link      ? 100 * busy
                                            : 10 * busy;
  }
  return SUCCESS;
}
