//! Checks the rules within the large bounds, or within those given as arguments.

use quorate_model::{Bounds, check};

const LARGE: [Bounds; 2] = [
    Bounds { nodes: 3, voters: 3, holders: 3, terms: 2, publications: 3, crashes: 1, changes: 1 },
    Bounds { nodes: 3, voters: 3, holders: 1, terms: 2, publications: 3, crashes: 2, changes: 1 },
];

fn main() {
    let numbers: Result<Vec<usize>, _> = std::env::args().skip(1).map(|number| number.parse()).collect();
    match numbers.as_deref() {
        Ok([]) => LARGE.into_iter().for_each(check),
        Ok(&[nodes, voters, holders, terms, publications, crashes, changes]) => {
            check(Bounds { nodes, voters, holders, terms: terms as u64, publications, crashes, changes });
        }
        _ => {
            eprintln!("usage: quorate-model [NODES VOTERS HOLDERS TERMS PUBLICATIONS CRASHES CHANGES]");
            std::process::exit(2);
        }
    }
}
