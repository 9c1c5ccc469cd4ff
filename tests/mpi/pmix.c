/* A client of PMIx, for four ranks on two nodes. It uses what MPI_Init leaves out by default. */
#include <assert.h>
#include <pmix.h>
#include <stdio.h>

static pmix_proc_t me;

static void put(const char *key, uint32_t number) {
  pmix_value_t value = {.type = PMIX_UINT32, .data.uint32 = number};
  assert(PMIx_Put(PMIX_GLOBAL, key, &value) == PMIX_SUCCESS && PMIx_Commit() == PMIX_SUCCESS);
}

static uint32_t get(pmix_rank_t rank, const char *key, const pmix_info_t *how) {
  pmix_proc_t other = me;
  pmix_value_t *value;
  other.rank = rank;
  assert(PMIx_Get(&other, key, how, how ? 1 : 0, &value) == PMIX_SUCCESS);
  return value->data.uint32;
}

int main(void) {
  pmix_info_t collect = {.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data.flag = true}};
  pmix_info_t at_hand = {.key = PMIX_IMMEDIATE, .value = {.type = PMIX_BOOL, .data.flag = true}};
  assert(PMIx_Init(&me, NULL, 0) == PMIX_SUCCESS);
  pmix_proc_t pair[2] = {me, me}, all = me;
  all.rank = PMIX_RANK_WILDCARD;

  /* Ranks 0 and 2 fence together, and so do 1 and 3. */
  pair[0].rank = me.rank % 2;
  pair[1].rank = me.rank % 2 + 2;
  if (me.rank % 2 == 0) put("number", 10 + me.rank);
  assert(PMIx_Fence(pair, 2, &collect, 1) == PMIX_SUCCESS);

  /* The odd ranks' numbers were in no fence, so they are fetched from the other node. */
  if (me.rank % 2 == 1) put("number", 10 + me.rank);
  assert(PMIx_Connect(&all, 1, NULL, 0) == PMIX_SUCCESS);
  uint32_t number = get(me.rank ^ 2, "number", me.rank % 2 ? NULL : &at_hand);
  printf("%u/%u partner=%u\n", me.rank, get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, NULL), number);
  assert(PMIx_Disconnect(&all, 1, NULL, 0) == PMIX_SUCCESS);
  return PMIx_Finalize(NULL, 0);
}
