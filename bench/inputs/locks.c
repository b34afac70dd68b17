/* Usage: locks SHAPE COUNT THREADS. Prints the time for a lock and its unlock. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "clock.h"

enum { MOST_THREADS = 64, MANY = 1000000 };

static long count;
static pthread_mutex_t *many;

static void nest(pthread_mutex_t *outer, pthread_mutex_t *inner)
{
    pthread_mutex_lock(outer);
    pthread_mutex_lock(inner);
    pthread_mutex_unlock(inner);
    pthread_mutex_unlock(outer);
}

/* The same two locks of the thread's own, again and again. */
static void *nested(void *unused)
{
    pthread_mutex_t *own = calloc(8, sizeof *own);
    for (long i = 0; i < count; i++)
        nest(&own[2], &own[4]);
    return unused;
}

/* Two of a million locks, in an order that has nothing to do with their addresses. Nearly every edge is new. */
static void *pairs(void *unused)
{
    unsigned seed = 1;
    for (long i = 0; i < count; i++) {
        long one = rand_r(&seed) % MANY, other = (one + 1 + rand_r(&seed) % (MANY - 1)) % MANY;
        long low = one < other ? one : other, high = one + other - low;
        nest(&many[low * 7919 % MANY], &many[high * 7919 % MANY]);
    }
    return unused;
}

/* A lock that is made, nested in another, and freed. */
static void *fleeting(void *unused)
{
    pthread_mutex_t *own = calloc(8, sizeof *own);
    for (long i = 0; i < count; i++) {
        pthread_mutex_t *inner = calloc(1, sizeof *inner);
        nest(&own[2], inner);
        free(inner);
    }
    return unused;
}

int main(int argc, char **argv)
{
    void *(*shape)(void *) = !strcmp(argv[1], "nested") ? nested : !strcmp(argv[1], "pairs") ? pairs : fleeting;
    count = atol(argv[2]);
    many = calloc(MANY, sizeof *many);
    int threads = atoi(argv[3]);
    pthread_t ids[MOST_THREADS];
    double start = nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID);
    for (int i = 0; i < threads; i++)
        pthread_create(&ids[i], NULL, shape, NULL);
    for (int i = 0; i < threads; i++)
        pthread_join(ids[i], NULL);
    printf("nanoseconds: %.2f\n", (nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID) - start) / (2.0 * count * threads));
}
