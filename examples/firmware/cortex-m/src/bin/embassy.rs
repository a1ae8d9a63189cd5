//! The same work as in `interrupts`, with the waits as tasks of the embassy executor.
#![no_std]
#![no_main]

use embassy_executor::Spawner;
use mps2::workload::{self, Consumer, END, PUSHED, SET};
use ringfab::device::{ContextEntry, StaticQueue};
use semihosting::println;

static FINISHED: StaticQueue<ContextEntry, 4> = StaticQueue::new();

#[embassy_executor::task]
async fn consume() {
    let mut consumer = Consumer::default();
    while !consumer.is_done() {
        let mut ready = [0; 2];
        let count = SET.wait_async(&mut ready).await;
        consumer.handle(&ready[..count]);
    }
    consumer.report();
    FINISHED.push(ContextEntry::default()).unwrap();
}

#[embassy_executor::task(pool_size = 2)]
async fn watch(threshold: u64) {
    assert!(PUSHED.wait_async(threshold).await.unwrap() >= threshold);
    println!("threshold reached: {threshold}");
    FINISHED.push(ContextEntry::default()).unwrap();
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    workload::start();
    spawner.spawn(consume().unwrap());
    spawner.spawn(watch(1 << 32).unwrap());
    spawner.spawn(watch(END).unwrap());
    FINISHED.wait_async(3).await.unwrap();
    println!("tasks finished: {}", FINISHED.len());
    semihosting::process::exit(0)
}
