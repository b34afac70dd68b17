#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

extern const unsigned char table[];

static _Atomic long worker;

static void *work(void *unused) {
  worker = gettid();
  return unused;
}

/* A kernel without the 32-bit interface raises SIGSEGV for `int 0x80`. */
static void on_fault(int signal) { _exit(0); }

int main(int argc, char **argv) {
  getppid();
  if (strcmp(argv[1], "int80") == 0) {
    long getpid_32 = 20;
    signal(SIGSEGV, on_fault);
    __asm__ volatile("int $0x80" : "+a"(getpid_32) : : "r8", "r9", "r10", "r11", "memory");
    printf("%d\n", getpid_32 == getpid());
  } else if (strcmp(argv[1], "detached") == 0) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_create(&thread, &attributes, work, NULL);
    while (!worker || syscall(SYS_tgkill, getpid(), worker, 0) == 0)
      sched_yield();
  } else {
    for (int i = 0; i < 10; i++)
      printf("%d\n", table[i]);
  }
}
