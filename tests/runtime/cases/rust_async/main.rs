// Each future is polled three times, and the nth is made with the argument n.
use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

struct Pause(u32);

impl Future for Pause {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        self.0 += 1;
        if black_box(self.0) == 3 { Poll::Ready(()) } else { Poll::Pending }
    }
}

mod net {
    use super::*;

    pub async fn fetch<T: Into<u64>>(id: u64, size: T) -> u64 {
        let double = |value| black_box(value) * 2;
        Pause(0).await;
        double(id) + size.into()
    }

    pub fn boxed(id: u64) -> Pin<Box<dyn Future<Output = u64>>> {
        Box::pin(async move {
            Pause(0).await;
            id + 1
        })
    }
}

trait Source {
    async fn read(&self, id: u64) -> u64;
}

impl Source for u64 {
    async fn read(&self, id: u64) -> u64 {
        Pause(0).await;
        id * self
    }
}

fn run(future: Pin<Box<dyn Future<Output = u64>>>) -> u64 {
    let mut future = black_box(future);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return value;
        }
    }
}

fn main() {
    let never_polled = black_box(net::fetch(99, 1u8));
    drop(never_polled);
    let sum = run(Box::pin(net::fetch(0, 1u8)))
        + run(Box::pin(net::fetch(1, 2u32)))
        + run(net::boxed(2))
        + run(Box::pin(5.read(3)));
    println!("{sum}");
}
