//! The compatibility page's tables of request codes are true.

use std::collections::BTreeSet;

use kerolox_remoting::Format;

use crate::harness::*;

const PAGE: &str = include_str!("../../docs/compatibility.md");

/// The codes in the first column of a section's table.
fn listed(heading: &str) -> BTreeSet<i32> {
    let section = PAGE.split("\n### ").find(|section| section.starts_with(heading)).unwrap();
    let rows = section.lines().skip_while(|line| !line.starts_with("|-")).skip(1);
    let cells = rows.map_while(|row| row.split('|').nth(1));
    let codes = cells.flat_map(|cell| cell.split(',')).flat_map(|codes| {
        let (first, last) = codes.split_once('-').unwrap_or((codes, codes));
        first.trim().parse().unwrap()..=last.trim().parse().unwrap()
    });
    codes.collect()
}

#[tokio::test]
async fn every_request_is_answered_and_only_the_listed_ones_are_served() {
    let server = Server::start(&[]);
    let all = || (-1..5100).chain([31_216]).chain(200_000..200_200);
    for (address, heading) in [(server.nameserver, "Name server"), (server.broker, "Broker")] {
        let client = Client::connect(address, Format::Json).await;
        let mut served = BTreeSet::new();
        for code in all() {
            let answer = client.call(request(code, &[])).await;
            if (answer.code, answer.remark) != (3, format!("request type {code} not supported")) {
                served.insert(code);
            }
        }
        assert_eq!(served, listed(heading));
        assert!(served.is_disjoint(&listed("Not served")));
    }
}
