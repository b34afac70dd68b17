use std::hint::black_box;

#[derive(Clone, Copy)]
pub struct Point {
    x: i32,
    y: i32,
}

pub struct Route {
    stops: [u64; 4],
}

#[inline(never)]
fn shift(point: Point, steps: &[i32]) -> Point {
    Point { x: point.x + steps[steps.len() - 1], y: point.y }
}

#[inline(never)]
fn plan(n: u64, urgent: bool) -> Route {
    Route { stops: [1, n, u64::from(urgent), 4] }
}

#[inline(never)]
fn risky(n: u64) -> u64 {
    if n % 2 == 1 {
        std::panic::resume_unwind(Box::new(n));
    }
    n + 1
}

fn main() {
    let mut checksum = 0;
    for n in 0..20 {
        let moved = shift(black_box(Point { x: n as i32, y: -1 }), black_box(&[5, 7]));
        checksum += (moved.x + moved.y) as u64 + black_box(plan(black_box(n), black_box(true))).stops[1];
        checksum += std::panic::catch_unwind(|| risky(black_box(n))).unwrap_or(0);
    }
    println!("{checksum}");
}
