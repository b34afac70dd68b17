/* `accounts CALLS [THREADS]` calls deposit and withdraw, and prints the time for each call, without start-up.
 * Each thread has its own accounts, and its share of the calls.
 *
 * -DBY_HAND     checks account.prop itself, with a hash table of balances under one lock
 * -DUNLOCKED    leaves that lock out
 * -DINLINED     inlines deposit and withdraw
 * -DCROWD=N     first opens N accounts, and then picks them at random
 * -DGAP=N       waits for N nanoseconds between calls
 * -DWORK=N      does N multiplications between calls, and counts the calls in a variable */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#include "clock.h"

#ifdef CROWD
enum { ACCOUNTS = CROWD, MOST_THREADS = 1, SLOT_BITS = 21 };
#else
enum { ACCOUNTS = 64, MOST_THREADS = 64, SLOT_BITS = 8 };
#endif

struct account {
    long balance, operations;
};

static _Alignas(128) struct account accounts[MOST_THREADS][ACCOUNTS];
static long calls_of_a_thread;
volatile long calls_made;

#ifdef BY_HAND
static struct {
    const struct account *key;
    long balance;
} table[1 << SLOT_BITS];
static atomic_flag lock = ATOMIC_FLAG_INIT;
static long checked;

static void check(const struct account *account, long change)
{
#ifndef UNLOCKED
    while (atomic_flag_test_and_set_explicit(&lock, memory_order_acquire)) {
    }
#endif
    size_t slot = (uintptr_t)account * 0x9e3779b97f4a7c15u >> (64 - SLOT_BITS);
    while (table[slot].key && table[slot].key != account)
        slot = (slot + 1) % (1 << SLOT_BITS);
    table[slot].key = account;
    if ((table[slot].balance += change) < 0)
        abort();
    checked++;
#ifndef UNLOCKED
    atomic_flag_clear_explicit(&lock, memory_order_release);
#endif
}
#else
#define check(account, change)
#endif

/* The first instruction of each has the five bytes that a fast tracepoint of GDB's needs. */
#ifdef INLINED
#define PROBED static inline __attribute__((always_inline))
#else
#define PROBED __attribute__((noipa))
#endif
#define ROOM_FOR_A_JUMP() __asm__ volatile(".byte 0x0f, 0x1f, 0x44, 0x00, 0x00" ::: "memory")

PROBED void deposit(struct account *account, long amount)
{
    ROOM_FOR_A_JUMP();
    check(account, amount);
    account->balance += amount;
    account->operations++;
}

PROBED void withdraw(struct account *account, long amount)
{
    ROOM_FOR_A_JUMP();
    check(account, -amount);
    account->balance -= amount;
    account->operations++;
}

PROBED void finished(void)
{
    ROOM_FOR_A_JUMP();
}

static struct account *pick(struct account *own, unsigned long turn)
{
#ifdef GAP
    for (double end = nanoseconds_on(CLOCK_MONOTONIC) + GAP; nanoseconds_on(CLOCK_MONOTONIC) < end;) {
    }
#endif
#ifdef WORK
    for (long i = 0, product = turn; i < WORK; i++)
        __asm__ volatile("imul %0, %0" : "+r"(product));
    calls_made++;
#endif
#ifdef CROWD
    static uint64_t random;
    random = random * 6364136223846793005u + 1442695040888963407u;
    turn = random >> 32;
#endif
    return &own[turn % ACCOUNTS];
}

static void *work(void *own)
{
    for (long turn = 0, turns = calls_of_a_thread / 2; turn < turns; turn++) {
        deposit(pick(own, turn), 2);
        withdraw(pick(own, turn), 1);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    long calls = argc > 1 ? atol(argv[1]) : 0, threads = argc > 2 ? atol(argv[2]) : 1;
    if (calls <= 0 || threads <= 0 || threads > MOST_THREADS || calls % (2 * threads) != 0) {
        fprintf(stderr, "usage: %s CALLS [THREADS], with an even number of calls for each thread\n", argv[0]);
        return 2;
    }
    calls_of_a_thread = calls / threads;
#ifdef CROWD
    for (long i = 0; i < ACCOUNTS; i++)
        deposit(&accounts[0][i], calls);
#endif
    pthread_t others[MOST_THREADS];
    double start = nanoseconds(), used = nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID);
    for (long i = 1; i < threads; i++)
        pthread_create(&others[i], NULL, work, accounts[i]);
    work(accounts[0]);
    for (long i = 1; i < threads; i++)
        pthread_join(others[i], NULL);
    double end = nanoseconds();
    used = nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID) - used;
    printf("nanoseconds: %f\nprocessor: %f\n", (end - start) / calls_of_a_thread, used / calls);
#ifdef BY_HAND
    printf("checked: %ld\n", checked);
#endif
    fflush(stdout);
    finished();
    return 0;
}
