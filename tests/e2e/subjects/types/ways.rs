// SPDX-License-Identifier: MIT
//! Many ways of reaching a member in Rust. Each function that begins with way_ is one.
use std::alloc::{GlobalAlloc, Layout};
use std::collections::{HashMap, VecDeque};
use std::mem::size_of_val;
use std::ptr::{read_volatile, write_volatile};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Arc;

extern "C" {
    fn arena_alloc(size: usize, alignment: usize) -> *mut u8;
    fn arena_trace(on: i32);
    fn arena_log(address: *const u8, size: usize, name: *const u8, member: *const u8, index: usize);
}

struct Arena;

unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        arena_alloc(layout.size(), layout.align())
    }
    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[global_allocator]
static ARENA: Arena = Arena;
static mut SINK: u64 = 0;
const N: usize = 24;

macro_rules! log {
    ($name:literal, $place:expr, $member:literal, $index:expr) => {
        unsafe {
            let (name, member) = (concat!($name, "\0"), concat!($member, "\0"));
            let address = &$place as *const _ as *const u8;
            arena_log(address, size_of_val(&$place), name.as_ptr(), member.as_ptr(), $index)
        }
    };
}

#[derive(Default)]
pub struct Order {
    id: u64,
    price: f64,
    quantity: u32,
    history: [u64; 4],
}

pub struct Node {
    value: u64,
    next: Option<Box<Node>>,
}

#[derive(Default)]
pub struct Book {
    total: u64,
    hits: AtomicU64,
    orders: Vec<Order>,
    best: Box<Order>,
}

pub trait Priced {
    fn cost(&self) -> u64;
}

impl Priced for Order {
    #[inline(never)]
    fn cost(&self) -> u64 {
        self.price as u64 + self.id
    }
}

/// Keeps the compiler from knowing what a function is called with.
fn hide<T: Copy>(value: T) -> T {
    unsafe { read_volatile(&value) }
}

macro_rules! ways {
    ($($function:item)*) => { $(#[inline(never)] #[no_mangle] $function)* };
}

ways! {
    pub fn way_reference(order: &mut Order) -> u64 {
        order.price += order.quantity as f64;
        order.id
    }

    pub fn way_slice(orders: &[Order]) -> u64 {
        orders.iter().map(|order| order.price * order.quantity as f64).sum::<f64>() as u64
    }

    pub fn way_for(orders: &[Order]) -> u64 {
        let mut sum = 0u64;
        for order in orders {
            sum = sum.wrapping_mul(3) + order.id;
        }
        sum
    }

    pub fn way_index(orders: &[Order], i: usize) -> u64 {
        orders[i].history[i % 4] + orders[i].id
    }

    pub fn way_vec(book: &Book, i: usize) -> u64 {
        let order = &book.orders[i];
        order.quantity as u64 + book.total
    }

    pub fn way_box(book: &Book) -> u64 {
        book.best.id
    }

    pub fn way_list(mut at: Option<&Node>) -> u64 {
        let mut sum = 0;
        while let Some(node) = at {
            sum += node.value;
            at = node.next.as_deref();
        }
        sum
    }

    pub fn way_rc(order: &Rc<Order>) -> u64 {
        order.id
    }

    pub fn way_arc(book: &Arc<Book>) -> u64 {
        book.hits.fetch_add(1, Ordering::Relaxed)
    }

    pub fn way_trait(priced: &dyn Priced) -> u64 {
        priced.cost() + 1
    }

    pub fn way_scalars(weights: &[f64]) -> u64 {
        weights.iter().sum::<f64>() as u64
    }

    pub fn way_deque(orders: &VecDeque<Order>, i: usize) -> u64 {
        orders.get(i).map_or(0, |order| order.id)
    }

    pub fn way_hash_map(orders: &HashMap<u64, Order>, key: u64) -> u64 {
        orders.get(&key).map_or(0, |order| order.id + order.quantity as u64)
    }

    pub fn find(book: &Book) -> &Order {
        hide(&*book.best)
    }

    pub fn way_returned(book: &Book) -> u64 {
        find(book).quantity as u64
    }
}

fn log_order(order: &Order) {
    log!("ways::Order", order.id, "id", 0);
    log!("ways::Order", order.price, "price", 0);
    log!("ways::Order", order.quantity, "quantity", 0);
    for i in 0..4 {
        log!("ways::Order", order.history[i], "history[#]", i);
    }
}

fn orders<C: std::iter::FromIterator<Order>>() -> C {
    (0..N).map(|_| Order::default()).collect()
}

fn main() {
    let book = Arc::new(Book { orders: orders(), ..Default::default() });
    let (mut vector, queue): (Vec<Order>, VecDeque<Order>) = (orders(), orders());
    let table: HashMap<u64, Order> = (0..N as u64).map(|i| (i, Order::default())).collect();
    let (shared, weights) = (Rc::new(Order::default()), vec![1.0; N]);
    let mut list = None;

    for _ in 0..N {
        let node = Box::new(Node { value: 1, next: list });
        log!("ways::Node", node.value, "value", 0);
        log!("ways::Node", node.next, "next*", 0);
        list = Some(node);
    }
    log!("ways::Book", book.total, "total", 0);
    log!("ways::Book", book.hits, "hits.*", 0);
    log!("ways::Book", book.orders, "orders.*", 0);
    log!("ways::Book", book.best, "best", 0);
    log!("f64", weights[..], "", 0);
    table.keys().for_each(|key| log!("*u64*", *key, "*", 0));
    (book.orders.iter().chain(&vector).chain(&queue).chain(table.values()))
        .chain([&*shared, &*book.best])
        .for_each(log_order);

    unsafe { arena_trace(1) };
    let mut sum = way_slice(hide(&vector[..])) + way_for(hide(&vector[..]));
    sum += way_list(hide(list.as_deref())) + way_scalars(hide(&weights[..]));
    for i in 0..hide(N) {
        sum += way_reference(&mut vector[i]) + way_index(hide(&vector[..]), i);
        sum += way_vec(hide(&book), i) + way_box(hide(&book)) + way_rc(hide(&shared));
        sum += way_arc(hide(&book)) + way_trait(hide(&*shared as &dyn Priced));
        sum += way_deque(hide(&queue), i) + way_returned(hide(&book));
        sum += if i % 2 == 0 { way_hash_map(hide(&table), i as u64) } else { 0 };
    }
    unsafe {
        arena_trace(0);
        write_volatile(std::ptr::addr_of_mut!(SINK), sum);
    }
}
