// SPDX-License-Identifier: MIT
use std::collections::HashMap;

#[inline(never)]
fn fill() -> usize {
    let mut vector = Vec::new();
    let mut map = HashMap::new();
    for i in 0..200_000u64 {
        vector.push(i); // the vector
        map.insert(i, i); // the map
    }
    vector.len() + map.len()
}

fn main() {
    println!("{}", fill());
}
