/* Pushes as many items as its argument says onto a queue of two, and exits with $STATUS. */
#include <stdio.h>
#include <stdlib.h>

struct queue { int held; };

void queue_init(struct queue *queue, int size) { queue->held = 0; }
void queue_push(struct queue *queue, int item) { queue->held++; }
void queue_pop(struct queue *queue) { queue->held--; }
void queue_destroy(struct queue *queue) {}

int main(int argc, char **argv) {
    struct queue queue;
    queue_init(&queue, 2);
    for (int item = 0; item < atoi(argv[1]); item++)
        queue_push(&queue, item);
    printf("held %d\n", queue.held);
    return getenv("STATUS") ? atoi(getenv("STATUS")) : 0;
}
