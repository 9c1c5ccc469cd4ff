/* The stand-in's MIG instances. One handle serves for a GPU instance, its compute instance and their device. */
#include "nvml.h"

/* As on an H100, ids follow neither the numbers that profiles are asked for by, nor the slots. */
static const struct profile PROFILES[] = {
    {"1g.10gb", 0, 19, 1, 7, 9984},  {"2g.20gb", 1, 14, 2, 3, 20096}, {"3g.40gb", 2, 9, 3, 2, 40448},
    {"4g.40gb", 3, 5, 4, 1, 40448}, {"7g.80gb", 4, 0, 7, 1, 81152},  {"1g.20gb", 9, 15, 1, 4, 20096},
};
static const int INSTANCE_IDS[MIG_SLOTS] = {9, 7, 8, 13, 11, 12, 14};
static const unsigned COMPUTE_SLICES[] = {1, 2, 3, 4, 7};

struct profile_info {
  unsigned version, id, is_p2p_supported, slices, most, engines[6];
  unsigned long long memory_mb;
  char name[96];
};

struct layout layout_of(unsigned gpu) {
  struct layout layout = {0};
  FILE *file = open_state("mig", gpu, "re");
  if (file && fscanf(file, "%d", &layout.is_on) != 1) layout.is_on = 0;
  for (int slot = 0; slot < MIG_SLOTS; slot++) {
    int *numbers[] = {&layout.slots[slot].profile_id, &layout.slots[slot].id, &layout.slots[slot].can_compute};
    if (!file || fscanf(file, "%d %d %d", numbers[0], numbers[1], numbers[2]) != 3) *numbers[0] = -1;
  }
  if (file) fclose(file);
  return layout;
}

static int save(unsigned gpu, struct layout layout) {
  FILE *file = open_state("mig", gpu, "we");
  if (!file) return INVALID_ARGUMENT;
  fprintf(file, "%d\n", layout.is_on);
  for (int slot = 0; slot < MIG_SLOTS; slot++) {
    fprintf(file, "%d %d %d\n", layout.slots[slot].profile_id, layout.slots[slot].id, layout.slots[slot].can_compute);
  }
  return fclose(file) == 0 ? SUCCESS : INVALID_ARGUMENT;
}

static const struct profile *with_id(int id) {
  for (unsigned at = 0; at < sizeof PROFILES / sizeof *PROFILES; at++) {
    if (PROFILES[at].id == id) return &PROFILES[at];
  }
  return NULL;
}

const struct profile *profile_of(const struct device *device) {
  return device->place ? with_id(layout_of(device->gpu).slots[device->place - 1].profile_id) : NULL;
}

int nvmlDeviceGetMigMode(const struct device *device, unsigned *current, unsigned *pending) {
  *current = *pending = layout_of(device->gpu).is_on;
  return SUCCESS;
}

int nvmlDeviceSetMigMode(const struct device *device, unsigned mode, int *activation) {
  struct layout layout = layout_of(device->gpu);
  *activation = scripted(device->gpu, "in_use", 0) ? IN_USE : SUCCESS;
  for (int slot = 0; slot < MIG_SLOTS; slot++) {
    if (layout.slots[slot].profile_id >= 0) *activation = IN_USE;
  }
  layout.is_on = mode;
  return *activation == SUCCESS ? save(device->gpu, layout) : SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(const struct device *device, unsigned *count) {
  *count = device->place ? 0 : MIG_SLOTS;
  return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(const struct device *device, unsigned slot, const struct device **instance) {
  if (slot >= MIG_SLOTS) return INVALID_ARGUMENT;
  *instance = handle(device->gpu, slot + 1);
  return profile_of(*instance) && layout_of(device->gpu).slots[slot].can_compute ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(const struct device *device, unsigned *id) {
  if (!profile_of(device)) return NOT_SUPPORTED;
  *id = layout_of(device->gpu).slots[device->place - 1].id;
  return SUCCESS;
}

int nvmlDeviceGetComputeInstanceId(const struct device *device, unsigned *id) {
  *id = 0;
  return profile_of(device) ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetGpuInstanceProfileInfoV(const struct device *device, unsigned number, struct profile_info *info) {
  if (info->version != (sizeof *info | 2 << 24)) return VERSION_MISMATCH;
  for (unsigned at = 0; at < sizeof PROFILES / sizeof *PROFILES && layout_of(device->gpu).is_on; at++) {
    const struct profile *profile = &PROFILES[at];
    if (profile->number != (int)number) continue;
    *info = (struct profile_info){info->version, profile->id, 0, profile->slices, profile->most, {0}, profile->memory_mb};
    snprintf(info->name, sizeof info->name, "MIG %s", profile->name);
    return SUCCESS;
  }
  return NOT_SUPPORTED;
}

int nvmlDeviceGetGpuInstances(const struct device *device, unsigned id, const struct device **all, unsigned *count) {
  struct layout layout = layout_of(device->gpu);
  *count = 0;
  for (int slot = 0; slot < MIG_SLOTS; slot++) {
    if (layout.slots[slot].profile_id == (int)id) all[(*count)++] = handle(device->gpu, slot + 1);
  }
  return layout.is_on ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceCreateGpuInstance(const struct device *device, unsigned id, const struct device **instance) {
  struct layout layout = layout_of(device->gpu);
  const struct profile *wanted = with_id(id);
  if (!layout.is_on || !wanted) return NOT_SUPPORTED;
  unsigned slices = wanted->slices, memory_mb = wanted->memory_mb, free_slot = 0;
  for (int slot = MIG_SLOTS - 1; slot >= 0; slot--) {
    const struct profile *made = with_id(layout.slots[slot].profile_id);
    slices += made ? made->slices : 0;
    memory_mb += made ? made->memory_mb : 0;
    if (!made) free_slot = slot;
  }
  if (slices > MIG_SLOTS || memory_mb > MEMORY_MB) return INSUFFICIENT_RESOURCES;
  layout.slots[free_slot].profile_id = id;
  layout.slots[free_slot].id = INSTANCE_IDS[free_slot];
  layout.slots[free_slot].can_compute = 0;
  *instance = handle(device->gpu, free_slot + 1);
  return save(device->gpu, layout);
}

int nvmlGpuInstanceDestroy(const struct device *instance) {
  struct layout layout = layout_of(instance->gpu);
  if (layout.slots[instance->place - 1].can_compute) return IN_USE;
  layout.slots[instance->place - 1].profile_id = -1;
  return save(instance->gpu, layout);
}

int nvmlGpuInstanceGetComputeInstanceProfileInfo(const struct device *instance, unsigned number, unsigned engines, unsigned info[9]) {
  if (engines || number > 4 || COMPUTE_SLICES[number] > profile_of(instance)->slices) return NOT_SUPPORTED;
  info[0] = number;
  info[1] = COMPUTE_SLICES[number];
  return SUCCESS;
}

static int fills(const struct device *instance, unsigned id) { return id <= 4 && COMPUTE_SLICES[id] == profile_of(instance)->slices; }

static int set_compute(const struct device *instance, int can_compute) {
  struct layout layout = layout_of(instance->gpu);
  layout.slots[instance->place - 1].can_compute = can_compute;
  return save(instance->gpu, layout);
}

int nvmlGpuInstanceGetComputeInstances(const struct device *instance, unsigned id, const struct device **all, unsigned *count) {
  all[0] = instance;
  *count = fills(instance, id) && layout_of(instance->gpu).slots[instance->place - 1].can_compute;
  return SUCCESS;
}

int nvmlGpuInstanceCreateComputeInstance(const struct device *instance, unsigned id, const struct device **part) {
  *part = instance;
  return fills(instance, id) ? set_compute(instance, 1) : NOT_SUPPORTED;
}

int nvmlComputeInstanceDestroy(const struct device *part) { return set_compute(part, 0); }
