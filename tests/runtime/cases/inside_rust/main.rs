//! A panic leaves `transaction`. The destructor inside it still runs there, and the one around it does not.
use std::hint::black_box;

#[inline(never)]
fn note(open: i32) {
    black_box(open);
}

struct Guard(i32);

impl Drop for Guard {
    fn drop(&mut self) {
        note(self.0);
    }
}

#[inline(never)]
fn transaction(row: i32) {
    let _guard = Guard(1);
    if black_box(row) % 2 == 0 {
        std::panic::resume_unwind(Box::new(row));
    }
    note(1);
}

fn main() {
    let rows = || {
        let attempt = |row| {
            let _guard = Guard(0);
            transaction(row);
        };
        (0..10).filter(|&row| std::panic::catch_unwind(|| attempt(row)).is_ok()).count()
    };
    println!("{} {}", rows(), std::thread::spawn(rows).join().unwrap());
}
