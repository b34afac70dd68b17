//! `signal-safety` knows when a handler is running, and agrees with ThreadSanitizer.

use harness::{Folder, VIOLATED};

use crate::FIXTURES;

/// The rows that `handlers.c` prints for calls inside a handler, and for calls after it has ended.
const INSIDE: &str = "..xxxxxxxxx";
const OUTSIDE: &str = "...........";
const ROWS: [&str; 8] = [INSIDE, INSIDE, INSIDE, INSIDE, OUTSIDE, OUTSIDE, OUTSIDE, INSIDE];

#[test]
fn a_call_is_unsafe_exactly_while_a_handler_runs() {
    let folder = Folder::new();
    for compiler in ["gcc -O2 -D_FORTIFY_SOURCE=2", "gcc -O2 -static", "musl-gcc -O2", "musl-gcc -O2 -static"] {
        folder.shell(&format!("{compiler} -w -pthread '{FIXTURES}/handlers.c' -o prog"));
        let ended = folder.monitor("--prop signal-safety --on-violation abort ./prog");
        assert_eq!(Vec::from_iter(ended.expect(VIOLATED, &[]).output.lines()), ROWS, "{compiler}");
    }
}

#[test]
fn the_thread_sanitizer_agrees_on_the_calls_that_it_knows() {
    const KNOWN_CALLS: usize = 6;
    let folder = Folder::new();
    folder.shell(&format!(
        "gcc -w -pthread -fsanitize=thread '{FIXTURES}/handlers.c' -o peer
         TSAN_OPTIONS=halt_on_error=1:symbolize=0 setarch -R ./peer > rows 2> /dev/null"
    ));
    let rows = folder.read("rows");
    assert_eq!(rows.lines().count(), ROWS.len());
    // The sanitizer itself crashes in the last row, at a jump from one handler into another.
    for (theirs, ours) in rows.lines().zip(&ROWS[..ROWS.len() - 1]) {
        assert_eq!(theirs[..KNOWN_CALLS], ours[..KNOWN_CALLS], "{rows}");
    }
}

#[test]
fn a_handler_that_began_before_the_attach_counts() {
    let folder = Folder::new();
    folder.write(
        "main.c",
        r#"#include <signal.h>
        #include <stdlib.h>
        #include <sys/prctl.h>
        #include <unistd.h>
        void *volatile block;
        void on_signal(int number) { char byte; write(1, "ready\n", 6); read(0, &byte, 1); block = malloc(1); }
        int main(void) {
          prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
          signal(SIGUSR1, on_signal);
          raise(SIGUSR1);
          free(block);
        }"#,
    );
    folder.shell("gcc -g -O2 -w main.c -o prog");
    let mut target = folder.start(&["./prog"]);
    target.await_output("ready");
    let monitor = folder.attach(&target, "--prop signal-safety --on-violation continue");
    target.send_line("");
    target.finish().has_status(0);
    monitor.finish().expect(VIOLATED, &["a signal handler allocates", "on_signal"]);
    assert_eq!(folder.violations().len(), 1);
}

/// The C library cancels a thread with a signal, and starts to unwind in its handler.
#[test]
fn cancelling_a_thread_is_no_violation() {
    let folder = Folder::new();
    folder.write(
        "main.cpp",
        "#include <pthread.h>
        #include <string>
        #include <semaphore.h>
        #include <unistd.h>
        sem_t started;
        void *rest(void *) {
          std::string name(99, 'x');
          pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
          sem_post(&started);
          for (;;) pause();
        }
        int main() {
          pthread_t thread;
          sem_init(&started, 0, 0);
          pthread_create(&thread, nullptr, rest, nullptr);
          sem_wait(&started);
          pthread_cancel(thread);
          pthread_join(thread, nullptr);
        }",
    );
    for flags in ["", "-static"] {
        folder.shell(&format!("g++ -g -pthread -fnon-call-exceptions {flags} main.cpp -o prog"));
        folder.monitor("--prop signal-safety ./prog").expect(0, &["satisfied"]);
    }
}
