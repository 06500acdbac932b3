//! A scenario that is inferred from a capture of a built-in one is about the same as that.

use std::io::Write;
use std::path::Path;

use ahash::{AHashMap, AHashSet};
use topicroute_cli::document::Document;

use super::scenario;
use crate::scenario::{Recipe, Scale, Scenario};
use crate::workload::Workload;

const MESSAGES: usize = 30_000;
const RATE: f64 = 2500.0;

fn infer(lines: impl Iterator<Item = String>) -> (String, Recipe) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(Vec::from_iter(lines).join("\n").as_bytes()).unwrap();
    let text = scenario(file.path(), Default::default()).unwrap();
    let recipe = Recipe::new(Document::new("inferred", &text), "inferred", Path::new(""));
    (text.clone(), recipe.unwrap_or_else(|error| panic!("{error}\n{text}")))
}

fn messages(workload: &Workload) -> impl Iterator<Item = &str> + Clone {
    workload.topics().cycle().take(MESSAGES)
}

/// The share of messages for each topic with its digits and hex letters left out.
fn shares(workload: &Workload) -> AHashMap<String, f64> {
    let mut shares = AHashMap::new();
    for topic in messages(workload) {
        *shares.entry(topic.replace(|c: char| c.is_ascii_hexdigit(), "")).or_default() +=
            1.0 / MESSAGES as f64;
    }
    shares
}

#[test]
fn each_built_in_workload_is_inferred_from_its_capture() {
    std::thread::scope(|scope| {
        for built_in in Scenario::ALL.iter().filter(|it| !it.recipe().has_devices()) {
            scope.spawn(|| compare_with_inferred(built_in));
        }
    });
}

fn compare_with_inferred(built_in: &Scenario) {
    let source = built_in.recipe().with_draws(MESSAGES).generate(Scale::new(0.005), 1).unwrap();
    let line = |(number, topic)| {
        serde_json::json!({"tst": number as f64 / RATE, "topic": topic, "qos": 1, "payloadlen": 90})
            .to_string()
    };
    let (text, recipe) = infer(messages(&source).enumerate().map(line));
    let context = format!("{}:\n{text}", built_in.name());
    assert_eq!(
        (recipe.rate(Scale::new(1.0)), recipe.payload_size()),
        (Some(RATE), Some(90)),
        "{context}"
    );
    assert!(text.lines().count() < 120, "{context}");

    let inferred = recipe.with_draws(MESSAGES).generate(Scale::new(1.0), 2).unwrap();
    let ratio =
        |count: &dyn Fn(&Workload) -> usize| count(&inferred) as f64 / count(&source) as f64;
    let distinct = ratio(&|workload| AHashSet::from_iter(messages(workload)).len());
    assert!((0.85..1.15).contains(&distinct), "{distinct} times the topics in {context}");
    for depth in 0..20 {
        let values = ratio(&|it| {
            2 + AHashSet::from_iter(messages(it).map(|topic| topic.split('/').nth(depth))).len()
        });
        assert!((0.75..1.3).contains(&values), "{values} times the values at {depth} in {context}");
    }
    // Zipf's law gives the first ranks, and so much of the traffic, to topics at random.
    let (found, wanted) = (shares(&inferred), shares(&source));
    let alike: f64 =
        wanted.iter().map(|(kind, share)| share.min(found.get(kind).copied().unwrap_or(0.0))).sum();
    let is_zipf = text.contains("zipf");
    assert_eq!(is_zipf, *built_in == Scenario::Hot, "{context}");
    assert!(
        alike > if is_zipf { 0.3 } else { 0.9 },
        "{alike} of the traffic is alike in {context}"
    );
}

#[test]
fn parts_are_named_shared_and_nested_and_each_template_has_its_size() {
    let line = |number: usize| {
        let (device, (kind, size)) =
            (number * 7 % 200, if number.is_multiple_of(3) { ("photo", 9000) } else { ("t", 30) });
        format!(r#"{{"topic":"plant-{}/dev-{device}/{kind}","payloadlen":{size}}}"#, device % 40)
    };
    let (text, _) = infer((0..6000).map(line));
    for wanted in [
        "plant = 40\ndev = { count = 200, in = \"plant\", scales = true }\n\n",
        "template = \"plant-{plant}/dev-{dev}/t\"\nweight = 66.7\npayload_size = 30\n",
        "template = \"plant-{plant}/dev-{dev}/photo\"\nweight = 33.3\npayload_size = 9000\n",
    ] {
        assert!(text.contains(wanted), "{wanted} in\n{text}");
    }
}

#[test]
fn any_text_in_a_topic_comes_back_as_it_was() {
    let topics = ["a/{b}/\"c\\", "/ü//\u{202e} x", "{/}", "é1/0x"];
    let (text, recipe) = infer(
        topics
            .iter()
            .cycle()
            .take(400)
            .map(|topic| serde_json::json!({"topic": topic}).to_string()),
    );
    let workload = recipe.generate(Scale::new(1.0), 1).unwrap();
    assert_eq!(AHashSet::from_iter(workload.topics()), AHashSet::from_iter(topics), "{text}");
    assert!(!text.contains('\u{202e}'));
}
