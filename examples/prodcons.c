/* One producer and several consumers share a bounded queue.
 *
 * The bug: a consumer that is woken does not look at the queue again, although another consumer may have taken the
 * item before this one got the lock back. Nothing crashes; old items are handled again and new ones lost.
 * With --fixed, it looks again.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CAPACITY = 4, CONSUMERS = 4, ITEMS = 20000 };

struct queue {
    int *items;
    int size, head, tail, count;
};

static struct queue jobs;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t not_empty = PTHREAD_COND_INITIALIZER;
static pthread_cond_t not_full = PTHREAD_COND_INITIALIZER;
static bool fixed, finished;
static long total;

void queue_init(struct queue *queue, int size)
{
    *queue = (struct queue){.items = calloc(size, sizeof(int)), .size = size};
    if (!queue->items)
        abort();
}

void queue_push(struct queue *queue, int item)
{
    queue->items[queue->tail] = item;
    queue->tail = (queue->tail + 1) % queue->size;
    queue->count++;
}

int queue_pop(struct queue *queue)
{
    int item = queue->items[queue->head];
    queue->head = (queue->head + 1) % queue->size;
    queue->count--;
    return item;
}

void queue_destroy(struct queue *queue)
{
    free(queue->items);
}

static void produce(void)
{
    for (int item = 1; item <= ITEMS; item++) {
        pthread_mutex_lock(&lock);
        while (jobs.count == jobs.size)
            pthread_cond_wait(&not_full, &lock);
        queue_push(&jobs, item);
        finished = item == ITEMS;
        pthread_cond_broadcast(&not_empty);
        pthread_mutex_unlock(&lock);
    }
}

static void *consume(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&lock);
        while (jobs.count <= 0 && !finished) {
            pthread_cond_wait(&not_empty, &lock);
            if (!fixed)
                break; /* The bug: being woken does not mean that the item is still there. */
        }
        if (jobs.count <= 0 && finished) {
            pthread_mutex_unlock(&lock);
            return unused;
        }
        total += queue_pop(&jobs);
        pthread_cond_signal(&not_full);
        pthread_mutex_unlock(&lock);
    }
}

int main(int argc, char **argv)
{
    fixed = argc == 2 && strcmp(argv[1], "--fixed") == 0;
    if (argc > 1 && !fixed) {
        fprintf(stderr, "usage: %s [--fixed]\n", argv[0]);
        return 2;
    }

    pthread_t consumers[CONSUMERS];
    queue_init(&jobs, CAPACITY);
    for (int i = 0; i < CONSUMERS; i++)
        if (pthread_create(&consumers[i], NULL, consume, NULL) != 0)
            abort();
    produce();
    for (int i = 0; i < CONSUMERS; i++)
        pthread_join(consumers[i], NULL);
    queue_destroy(&jobs);

    printf("the items add up to %ld, and should to %ld\n", total, (long)ITEMS * (ITEMS + 1) / 2);
    return 0;
}
