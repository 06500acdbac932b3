//! Facts from other MQTT projects' tests, in JSON Lines files that are kept outside the project.

use std::{env, fs};

use serde_json::Value;
use topicroute::trie::Trie;
use topicroute::{SubscriptionFilter, TopicFilter, TopicName};

/// Whether a subscription gets a name, by the topic crate and by the trie, which must agree.
fn routes(filter: &str, name: &str) -> bool {
    let (Ok(filter), Ok(name)) = (SubscriptionFilter::new(filter), TopicName::new(name)) else {
        return false;
    };
    let trie = Trie::new();
    trie.insert(filter.filter(), ());
    assert_eq!(trie.has_match(name), filter.filter().matches(name), "{filter} {name}");
    trie.has_match(name)
}

#[test]
fn a_shared_filter_has_its_ordinary_meaning() {
    let reached =
        ["+/#", "$share/g/#", "$share/h/$SYS/#"].map(|filter| routes(filter, "$SYS/load"));
    assert_eq!(reached, [false, false, true]);
}

#[test]
#[ignore = "needs a folder of .jsonl files in TOPICROUTE_VECTORS"]
fn every_fact_holds() {
    let mut facts = 0;
    for file in fs::read_dir(env::var("TOPICROUTE_VECTORS").unwrap()).unwrap() {
        for line in fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            let fact: Value = serde_json::from_str(line).unwrap();
            let text = |key: &str| fact[key].as_str().unwrap();
            let filter = |key: &str| TopicFilter::new(text(key)).unwrap();
            let (key, found): (_, Value) = match text("kind") {
                "name" => ("valid", TopicName::new(text("text")).is_ok().into()),
                "filter" => ("valid", SubscriptionFilter::new(text("text")).is_ok().into()),
                "match" => ("expect", routes(text("filter"), text("topic")).into()),
                "covers" => ("expect", filter("outer").covers(filter("inner")).into()),
                "intersect" => {
                    let both = filter("a").intersection(filter("b")).unwrap();
                    ("expect", both.map(String::from).into())
                }
                kind => panic!("unknown kind {kind}"),
            };
            assert_eq!(found, fact[key], "{line}");
            facts += 1;
        }
    }
    assert!(facts > 0);
    println!("{facts} facts hold");
}
