/* A player whose audio thread calls render() for each block of samples, as an audio library would. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCKS = 100, SAMPLES = 256 };

struct echo {
    float *delayed;
    int capacity;
};

static void add_echo(struct echo *echo, float *samples, int delay)
{
    if (delay > echo->capacity) {
        echo->delayed = realloc(echo->delayed, delay * sizeof(float));
        while (echo->capacity < delay)
            echo->delayed[echo->capacity++] = 0;
    }
    for (int i = 0; i < SAMPLES; i++) {
        samples[i] += echo->delayed[i % delay] / 2;
        echo->delayed[i % delay] = samples[i];
    }
}

void render(struct echo *echo, float *samples, int block)
{
    for (int i = 0; i < SAMPLES; i++)
        samples[i] = i % 64 / 64.0f;
    add_echo(echo, samples, block < 90 ? 100 : 200);
}

void (*callback)(struct echo *, float *, int) = render;

static void *play(void *echo)
{
    float samples[SAMPLES];
    for (int block = 0; block < BLOCKS; block++)
        callback(echo, samples, block);
    return NULL;
}

int main(void)
{
    struct echo echo = {calloc(100, sizeof(float)), 100};
    pthread_t thread;
    pthread_create(&thread, NULL, play, &echo);
    pthread_join(thread, NULL);
    free(echo.delayed);
    puts("played");
}
