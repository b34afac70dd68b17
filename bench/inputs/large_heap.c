/* For each line of input, prints the longest time for which it stood still since the line before. At the second line it
 * first fills 1 GiB with blocks of the size in its argument. They form a list, each also points to a random other one,
 * and 100 more are lost. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "pauses.h"

struct node {
    struct node *next, *other;
};

static struct node *volatile list;

__attribute__((noipa)) static void lose(size_t size)
{
    void *volatile block = malloc(size);
    (void)block;
}

static void fill(size_t size)
{
    size_t count = (1 << 30) / size;
    struct node **all = malloc(count * sizeof *all);
    for (size_t i = 0; i < count; i++) {
        if (i < 100)
            lose(size);
        all[i] = memset(malloc(size), 1, size);
        all[i]->next = list;
        list = all[i];
    }
    for (size_t i = 0; i < count; i++)
        all[i]->other = all[random() % count];
    free(all);
}

int main(int count, char **arguments)
{
    /* Under Yama, this lets the benchmark's other children attach. */
    prctl(PR_SET_PTRACER, getppid());
    pthread_t thread;
    pthread_create(&thread, NULL, beat, NULL);
    for (int line = 1; getchar() != EOF; line++) {
        if (line == 2)
            fill(atol(arguments[count - 1]));
        printf("milliseconds: %f\n", take_longest_pause());
        fflush(stdout);
    }
    return 0;
}
