//! `check --acl-file`.

use topicroute::{TopicFilter, TopicName};
use topicroute_audit::{Contract, FindingKind};
use topicroute_cli::acl::{Access, Acl, Client};
use topicroute_cli::document::Document;

use crate::{audit, file, path};

fn filter(random: &mut fastrand::Rng, levels: &[&str]) -> String {
    let mut chosen =
        Vec::from_iter((0..random.usize(1..3)).map(|_| levels[random.usize(..levels.len())]));
    chosen.extend(random.bool().then_some("#"));
    chosen.join("/")
}

/// Every name of up to three levels is tried with every id, which is enough for filters this small.
#[test]
fn the_proof_agrees_with_trying_every_topic_and_client_id() {
    let (mut random, mut names, mut failures) =
        (fastrand::Rng::with_seed(1), Vec::<String>::new(), 0);
    let levels = ["a", "b", "ann", "z", "y", "$SYS", "ba", "bz", "bb"];
    names.extend(levels.map(str::to_owned));
    for index in 0..levels.len() * (1 + levels.len()) {
        names.extend(levels.map(|level| format!("{}/{level}", names[index])));
    }
    names.extend(["a", "z"].map(|id| format!("$SYS/broker/connection/{id}/state")));
    for _ in 0..400 {
        let mut rules = "user ann\n".to_owned();
        for _ in 0..random.usize(..8) {
            let kind = random.choice(["topic", "pattern"]).unwrap();
            let grant = random.choice(["read", "write", "readwrite", "deny"]).unwrap();
            let levels = ["a", "b", "+", "+", "$SYS", "%u", "%c", "b%c"];
            rules += &format!(
                "{kind} {grant} {}\n",
                filter(&mut random, &levels[..if kind == "topic" { 5 } else { 8 }])
            );
        }
        let acl = Acl::parse(&Document::new("acl", &*rules)).unwrap();
        let family = filter(&mut random, &["a", "b", "ann", "+", "$SYS", "ba"]);
        let members = names.iter().map(|name| TopicName::new(name).unwrap());
        let members =
            Vec::from_iter(members.filter(|it| TopicFilter::new(&family).unwrap().matches(it)));
        for (key, access, must) in [
            ("must_read", Access::Read, true),
            ("must_write", Access::Write, true),
            ("must_not_read", Access::Read, false),
            ("must_not_write", Access::Write, false),
        ] {
            let breaks =
                |id, topic| acl.allows(Client { id, user: Some("ann") }, access, topic) != must;
            let ids = if must { &["a"][..] } else { &["a", "b", "ann", "z", "ba"] };
            let is_broken = ids.iter().any(|id| members.iter().any(|topic| breaks(id, topic)));
            let text = format!(
                "version = 1\n[[users]]\nname = 'ann'\nclient_id = 'a'\n{key} = ['{family}']"
            );
            let contract = Contract::parse("test", &text).unwrap().with_acl("acl", &rules).unwrap();
            let report = contract.check().unwrap();
            assert_eq!(!report.passed(), is_broken, "{rules}{text}\n{report}");
            for failure in &report.failures {
                let witness = TopicName::new(failure.witness.as_ref().unwrap()).unwrap();
                let client = Client { id: failure.client_id.as_ref().unwrap(), user: Some("ann") };
                assert!(TopicFilter::new(&family).unwrap().matches(witness));
                assert_ne!(acl.allows(client, access, witness), must, "{rules}{text}\n{report}");
                failures += 1;
            }
        }
    }
    assert!((400..1200).contains(&failures));
}

#[test]
fn users_are_never_left_unchecked() {
    let text = "version = 1\n[[users]]\nname = 'ann'\nmust_not_read = ['#']";
    let report = Contract::parse("test", text).unwrap().check().unwrap();
    assert_eq!(report.failures[0].kind, FindingKind::Unproved);
    audit(&["check", "plant-users.toml"]).assert_refused("--acl-file");
    audit(&["check", "plant.toml", "--acl-file", "plant.acl"]).assert_refused("no [[users]]");
    audit(&["check", "plant-users.toml", "--acl-file", path(&file("\ntopic"))])
        .assert_refused(":2: ");
    let idle = file("version = 1\n[[users]]\nname = 'ann'");
    audit(&["check", path(&idle), "--acl-file", "plant.acl"])
        .assert_refused(":3: this user has nothing");
    let report = Contract::parse("test", &text.replace("ann", "ann ")).unwrap().with_acl("acl", "");
    assert_eq!(report.unwrap().check().unwrap().failures[0].kind, FindingKind::HiddenCharacter);
}
