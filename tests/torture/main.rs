//! Ends attaches at random moments and in every way, while the program takes signals, cancels threads, forks and waits.
//!
//! `TORTURE_ROUNDS` multiplies the number of attaches. With `PANIC_AT_REQUEST` set, this program is `monitor` itself,
//! and panics at the tracer's request of that number.

use std::env;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use harness::observe::{code_of, is_untraced};
use harness::properties::STATELESS;
use harness::{ENGINES, Folder, Running, until};
use libtest_mimic::{Arguments, Trial};
use nix::sys::signal::{Signal, kill, killpg};
use propmon::internals::target::process::proc;

const PANIC_AT_REQUEST: &str = "PANIC_AT_REQUEST";
/// The options for a round. The second watches the calls in which the busy program blocks, forks and takes signals.
const PROPERTIES: [&str; 2] = ["--prop=rule.prop", "--prop=calls.prop"];
const SYSTEM_CALLS: &str = "
    on after syscall write(arg 0 as fd : int, arg 2 as size : long, ret as n) [n == size] { } else fail \"short\"
    on after syscall epoll_wait(ret as n) [n == 0] { } else fail \"interrupted\"
    on after syscall recvfrom() | after syscall futex() | after syscall tgkill() | after syscall rt_sigprocmask() { }
    on after syscall clone() | after syscall clone3() | after syscall vfork() | syscall exit() { }";

fn main() {
    if let Ok(number) = env::var(PANIC_AT_REQUEST) {
        run_monitor_until_request(number.parse().unwrap());
    }
    let tests: [(&str, fn()); 4] = [
        ("a_process_that_takes_signals_in_probes_outlives_a_killed_tracer", kill_tracer_at_random_moments),
        ("attaches_that_end_at_random_moments_leave_a_busy_process_as_it_was", end_at_random_moments),
        ("a_panic_at_any_request_leaves_a_busy_process_alive_with_its_own_code", panic_at_random_requests),
        ("a_panic_leaves_a_semaphore_as_it_was", panic_with_a_raised_semaphore),
    ];
    let trials = tests.map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit();
}

fn run_monitor_until_request(number: i64) -> ! {
    static REQUESTS_LEFT: AtomicI64 = AtomicI64::new(0);
    REQUESTS_LEFT.store(number, Relaxed);
    propmon::internals::target::process::observe_requests(|| {
        if REQUESTS_LEFT.fetch_sub(1, Relaxed) == 0 {
            // This unwinds as a panic does, without the message that the harness takes for a failure.
            std::panic::resume_unwind(Box::new(()));
        }
    });
    std::process::exit(propmon::internals::cli::main())
}

/// The rounds of a test, `count` times `TORTURE_ROUNDS` of them. Each has its number and a seeded fraction from 0 to 1.
fn rounds(count: usize) -> impl Iterator<Item = (usize, f64)> {
    let factor: usize = env::var("TORTURE_ROUNDS").map_or(1, |factor| factor.parse().unwrap());
    let mut seed = 1u64;
    (0..count * factor).map(move |round| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (round, (seed >> 40) as f64 / f64::from(1 << 24))
    })
}

fn start_busy(folder: &Folder, command: &[&str]) -> Running {
    folder.build("tracer/busy").write("rule.prop", STATELESS).write("calls.prop", SYSTEM_CALLS);
    let mut target = folder.start(command);
    target.await_output("ready");
    target
}

fn await_another_round(target: &mut Running) {
    // If the program has died, its last output says more than the failed write.
    let _ = target.try_send("\n");
    target.await_output("ready");
    until("the detach", || is_untraced(target.pid()));
}

/// Kills the tracer while the program runs. The probes are all jumps, since a breakpoint cannot do without the tracer.
fn kill_tracer_at_random_moments() {
    let folder = Folder::new();
    folder.build("tracer/profiled").write("rule.prop", STATELESS);
    for (round, fraction) in rounds(30) {
        let mut target = folder.start(&["./profiled"]);
        target.await_output("ready");
        let monitor = folder.attach(&target, "--prop rule.prop");
        // At their first events, steps ask the tracer for memory, which takes a trap.
        target.send_line("");
        target.await_output("steady");
        // This sleep waits for nothing: it chooses the moment.
        std::thread::sleep(Duration::from_millis(20).mul_f64(fraction));
        kill(proc::status(target.pid()).unwrap().tracer.unwrap(), Signal::SIGKILL).unwrap();
        monitor.finish().expect(125, &["SIGKILL"]);
        target.send_line("");
        let ended = target.finish();
        assert_eq!((ended.status, ended.output.as_str()), (0, "done\n"), "round {round}");
    }
}

fn end_at_random_moments() {
    let folder = Folder::new();
    let mut target = start_busy(&folder, &["./busy"]);
    let original = code_of(target.pid());
    let started = Instant::now();
    let first = folder.attach(&target, "--prop rule.prop");
    let longest = 2 * started.elapsed().min(Duration::from_millis(300));
    first.signal(Signal::SIGINT);
    first.finish().expect(0, &[]);
    await_another_round(&mut target);

    for (round, fraction) in rounds(200) {
        let arguments = format!("--engine {} {} --pid {}", ENGINES[round % 2], PROPERTIES[round / 2 % 2], target.pid());
        let monitor = folder.start_monitor(&arguments);
        // This sleep waits for nothing: it chooses the moment, before, during or after the attach.
        std::thread::sleep(longest.mul_f64(fraction));
        match round % 3 {
            0 => monitor.signal(Signal::SIGINT),
            1 => monitor.signal(Signal::SIGKILL),
            _ => killpg(monitor.pid(), Signal::SIGKILL).unwrap(),
        }
        let ended = monitor.finish();
        assert!(!ended.errors.contains("error") && !ended.errors.contains("violated"), "round {round}: {ended:?}");
        await_another_round(&mut target);
        // A thread that waits for its vfork child cannot be moved out of our code, which then stays mapped.
        let code = code_of(target.pid());
        assert!(original.iter().all(|mapping| code.contains(mapping)), "round {round} changed the code");
    }
    target.finish().expect(0, &[]);
}

fn panic_at_random_requests() {
    /// An attach takes a few hundred requests, and the rest come from the program's stops and from the detach.
    const MOST_REQUESTS: f64 = 3000.0;
    let folder = Folder::new();
    // A panic while a signal is on its way back into the kernel's queue may lose that one, or repeat it.
    let mut target = start_busy(&folder, &["./busy", "unqueued"]);
    let original = code_of(target.pid());
    let pid = target.pid().to_string();
    let own_path = env::current_exe().unwrap();
    let mut panics = 0;
    for (round, fraction) in rounds(100) {
        let setting = format!("{PANIC_AT_REQUEST}={}", (MOST_REQUESTS * fraction * fraction) as u64);
        let options = ["--engine", ENGINES[round % 2], PROPERTIES[round / 2 % 2], "--duration", "0.02", "--pid", &pid];
        let ended = folder.start(&[&["env", &setting, own_path.to_str().unwrap()][..], &options].concat()).finish();
        let has_panicked = ended.errors.contains("the tracer has failed");
        assert_eq!(ended.status, if has_panicked { 125 } else { 0 }, "{setting}: {ended:?}");
        panics += usize::from(has_panicked);
        await_another_round(&mut target);
        let code = code_of(target.pid());
        assert!(original.iter().all(|mapping| code.contains(mapping)), "{setting} changed the code");
    }
    assert!(panics >= 25, "only {panics} attaches came to their panic");
    target.finish().expect(0, &[]);
}

/// The program's semaphore starts at 1, so that lowering it twice shows too.
fn panic_with_a_raised_semaphore() {
    let folder = Folder::with(&[("rule.prop", "on usdt demo:line()")]);
    let mut target = folder.build("tracer/watched").start(&["./watched", "by another"]);
    target.await_output("ready");
    let (own_path, pid) = (env::current_exe().unwrap(), target.pid().to_string());
    for request in (0..).step_by(7) {
        let setting = format!("{PANIC_AT_REQUEST}={request}");
        let words =
            ["env", &setting, own_path.to_str().unwrap(), "--prop", "rule.prop", "--duration", "0.005", "--pid", &pid];
        let ended = folder.start(&words).finish();
        until("the detach", || is_untraced(target.pid()));
        assert_eq!(target.send_line("").await_output("watchers").trim(), "watchers 1 0", "{setting}: {ended:?}");
        if !ended.errors.contains("the tracer has failed") {
            assert!(request > 50 && ended.status == 0, "{setting}: {ended:?}");
            break;
        }
    }
    target.finish().expect(0, &[]);
}
