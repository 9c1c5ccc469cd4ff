/* A client of PMI-2, for libpmi2. Each rank reads the next one's key, and an attribute of its own node. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

int PMI2_Init(int *spawned, int *size, int *rank, int *part);
int PMI2_Job_GetId(char *job, int room);
int PMI2_KVS_Put(const char *key, const char *value);
int PMI2_KVS_Fence(void);
int PMI2_KVS_Get(const char *job, int source, const char *key, char *value, int room, int *length);
int PMI2_Info_GetJobAttr(const char *key, char *value, int room, int *found);
int PMI2_Info_PutNodeAttr(const char *key, const char *value);
int PMI2_Info_GetNodeAttr(const char *key, char *value, int room, int *found, int wait);
int PMI2_Finalize(void);

int main(void) {
  int spawned, size, rank, part, length, found;
  char job[256], key[64], value[1024], mapping[1024], leader[1024];
  assert(!PMI2_Init(&spawned, &size, &rank, &part));
  assert(!PMI2_Job_GetId(job, sizeof job));
  sprintf(key, "key%d", rank);
  sprintf(value, "a=b;%d", rank);
  assert(!PMI2_KVS_Put(key, value));
  assert(!PMI2_KVS_Fence());
  sprintf(key, "key%d", (rank + 1) % size);
  assert(!PMI2_KVS_Get(job, -1, key, value, sizeof value, &length));
  assert(!PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found) && found);
  if (!atoi(getenv("SLURM_LOCALID"))) assert(!PMI2_Info_PutNodeAttr("leader", getenv("PMI_RANK")));
  assert(!PMI2_Info_GetNodeAttr("leader", leader, sizeof leader, &found, 1) && found);
  printf("%d/%d job=%s next=%s leader=%s %s\n", rank, size, job, value, leader, mapping);
  return PMI2_Finalize();
}
