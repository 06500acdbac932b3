//! The readers of the ACL file and the password file.

use topicroute::TopicName;
use topicroute_broker::offline::check_passwords;
use topicroute_cli::acl::{Access, Acl, Client};
use topicroute_cli::document::Document;

/// Takes the input as either file. The rules that the audit is shown must decide as the broker does.
pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let acl = Acl::parse(&Document::new("acl", &*text));
    for error in [check_passwords(&text).err().as_ref(), acl.as_ref().err()].into_iter().flatten() {
        let error = error.to_string();
        let line = error.split(':').nth(1).and_then(|line| line.parse().ok());
        assert!(line.is_some_and(|line| (1..=text.lines().count()).contains(&line)), "{error}");
        assert!(!error.contains(char::is_control), "{error:?}");
    }
    let Ok(acl) = acl else { return };
    let words = Vec::from_iter(text.split_whitespace().rev().take(6));
    for (id, user) in words.iter().flat_map(|&word| [(word, None), ("a", Some(word))]) {
        let client = Client { id, user };
        for access in [Access::Read, Access::Write] {
            let tiers = acl.applied(client, access);
            for word in &words {
                let name = word.replace("%c", id).replace("%u", user.unwrap_or_default());
                let name = name.replace(['+', '#'], "a");
                let Ok(topic) = TopicName::new(&name) else { continue };
                let first =
                    tiers.iter().position(|it| it.iter().any(|rule| rule.topics.matches(topic)));
                let is_allowed = first.is_some_and(|tier| tier % 2 == 1);
                assert_eq!(acl.allows(client, access, topic), is_allowed, "{client:?} {topic:?}");
            }
        }
    }
}

#[test]
fn the_check_passes_on_seeded_files() {
    const STARTS: [&str; 7] = [
        "topic ",
        "topic deny ",
        "pattern ",
        "pattern deny ",
        "pattern write ",
        "user ",
        "a:$7$1$",
    ];
    const LEVELS: [&str; 9] = ["a", "a", "+", "%c", "%u", "a%u%c", "$SYS", "$a", ""];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut text = String::new();
        for _ in 0..random.usize(..14) {
            let start = STARTS[random.usize(..STARTS.len() - usize::from(!text.is_empty()))];
            let levels =
                Vec::from_iter((0..random.usize(1..4)).flat_map(|_| random.choice(LEVELS)));
            text += &format!("{start}{}{}\n", levels.join("/"), ["", "/#"][random.usize(..2)]);
        }
        check(text.as_bytes());
    }
}
