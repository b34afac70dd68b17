/* 100 threads, which wake now and then to serve a request. For each line of input, it prints how many were served and
 * the longest time for which it stood still, both since the line before. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "clock.h"

enum { THREADS = 100 };

static atomic_long served, longest, beats;

__attribute__((noipa)) void deposit(void *account, long amount)
{
    served += amount;
}

static void *serve(void *account)
{
    for (;; usleep(20000)) {
        void *volatile request = malloc(100);
        deposit(account, 1);
        free(request);
    }
    return NULL;
}

static void *beat(void *unused)
{
    for (double last = nanoseconds_on(CLOCK_MONOTONIC), now;; last = now, beats++) {
        usleep(200);
        now = nanoseconds_on(CLOCK_MONOTONIC);
        if (now - last > longest)
            longest = now - last;
    }
    return unused;
}

int main(void)
{
    /* Under Yama, this lets the benchmark's other children attach. */
    prctl(PR_SET_PTRACER, getppid());
    pthread_t threads[THREADS];
    for (int i = 1; i < THREADS; i++)
        pthread_create(&threads[i], NULL, i == 1 ? beat : serve, &threads[i]);
    while (getchar() != EOF) {
        /* A pause is known only at the beat after it. */
        for (long until = beats + 2; beats < until;)
            usleep(200);
        printf("milliseconds: %f\n", atomic_exchange(&longest, 0) / 1e6);
        printf("served: %ld\n", atomic_exchange(&served, 0));
        fflush(stdout);
    }
    return 0;
}
