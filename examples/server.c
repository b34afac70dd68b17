/* A server that handles each request on a thread of its own. Request 3 waits for a lock that nobody releases. */
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noipa)) void receive(long id) { fprintf(stderr, "request %ld\n", id); }

__attribute__((noipa)) void answer(long id) { fprintf(stderr, "answer %ld\n", id); }

static void look_up(long id)
{
    pthread_mutex_lock(&cache_lock);
    if (id == 2)
        return; /* The bug: the lock is still held. */
    pthread_mutex_unlock(&cache_lock);
}

static void *serve(void *request)
{
    long id = (long)request;
    receive(id);
    look_up(id);
    answer(id);
    return NULL;
}

int main(void)
{
    for (long id = 1; id <= 3; id++) {
        pthread_t thread;
        pthread_create(&thread, NULL, serve, (void *)id);
        pthread_join(thread, NULL);
    }
}
