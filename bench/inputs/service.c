/* 100 threads, which wake now and then to serve a request. For each line of input, it prints how many were served and
 * the longest time for which it stood still, both since the line before. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "pauses.h"

enum { THREADS = 100 };

static atomic_long served;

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

int main(void)
{
    /* Under Yama, this lets the benchmark's other children attach. */
    prctl(PR_SET_PTRACER, getppid());
    pthread_t threads[THREADS];
    for (int i = 1; i < THREADS; i++)
        pthread_create(&threads[i], NULL, i == 1 ? beat : serve, &threads[i]);
    while (getchar() != EOF) {
        printf("milliseconds: %f\n", take_longest_pause());
        printf("served: %ld\n", atomic_exchange(&served, 0));
        fflush(stdout);
    }
    return 0;
}
