/* The DGX H100 that both stand-in libraries play. The compiler's -D flags choose its state:
 *
 *   DRIVER_ROOT="DIR"  the folder that holds its dev/
 *   SHUFFLED           the minor numbers do not follow the order of the bus
 *   MIG                the last GPU is split into a 3g.40gb and two 1g.10gb instances
 *   NO_COUNTERS        it is older than Hopper, and has none of the finer counters
 *   LOST=N             GPU N has fallen off the bus
 *   BRIDGED            there are no NVSwitches: bridges join GPUs 0 and 2, 1 and 3, 4 and 6, 5 and 7
 *   UNLINKED=N         the NVLinks of GPU N are down
 */
#define GPUS 8

#ifndef LOST
#define LOST (-1)
#endif

#ifndef UNLINKED
#define UNLINKED (-1)
#endif

#ifdef SHUFFLED
static const unsigned MINORS[GPUS] = {3, 2, 1, 0, 7, 6, 5, 4};
#else
static const unsigned MINORS[GPUS] = {0, 1, 2, 3, 4, 5, 6, 7};
#endif
