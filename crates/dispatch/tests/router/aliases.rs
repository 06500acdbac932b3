//! Topic aliases.

use super::*;

#[test]
fn an_inbound_alias_is_resolved_and_never_forwarded() {
    let router = Router::new();
    let mut session = open(&router, "a", &["gps"]);
    let (mut inbound, mut outbound) = (InboundAliases::default(), OutboundAliases::new(0));
    for spelled in [Some(name("gps")), None] {
        router
            .publish(Message::new(inbound.resolve(spelled, Some(3)).unwrap(), Number(1)))
            .unwrap();
        let copy = next(&mut session);
        assert_eq!((copy.topic(), outbound.assign(copy.topic())), (name("gps"), Alias::Unused));
    }
}

#[test]
fn inbound_faults_are_told_apart_and_change_nothing() {
    let mut aliases = InboundAliases::new(2).max_bytes(5);
    let mut resolve =
        |text: Option<&str>, alias| aliases.resolve(text.map(name), alias).map(ToString::to_string);
    for alias in [0, 3] {
        assert!(matches!(
            resolve(Some("a"), Some(alias)),
            Err(AliasError::OutOfRange { maximum: 2, .. })
        ));
    }
    assert!(matches!(resolve(None, Some(2)), Err(AliasError::Unknown { alias: 2, .. })));
    assert_eq!(resolve(None, None), Err(AliasError::NoTopic));
    for (text, alias) in [("abc", 1), ("xyz", 1), ("de", 2)] {
        assert_eq!(resolve(Some(text), Some(alias)).unwrap(), text);
    }
    assert!(matches!(resolve(Some("def"), Some(2)), Err(AliasError::OverBudget { limit: 5, .. })));
    assert_eq!([1, 2].map(|alias| resolve(None, Some(alias)).unwrap()), ["xyz", "de"]);
}

#[test]
fn a_displaced_or_forgotten_name_is_spelled_out_again() {
    let mut aliases = OutboundAliases::new(2);
    let assigned = ["t1", "t2", "t2", "t3", "t1"].map(|text| aliases.assign(name(text)));
    assert_eq!(
        assigned,
        [Alias::New(1), Alias::New(2), Alias::Known(2), Alias::New(1), Alias::New(2)]
    );
    aliases.forget(name("t1"));
    assert_eq!(
        ["t1", "t3"].map(|text| aliases.assign(name(text))),
        [Alias::New(2), Alias::Known(1)]
    );
}

#[test]
fn a_client_always_understands_the_outbound_aliases() {
    let mut random = fastrand::Rng::with_seed(1);
    for (maximum, budget) in [(1, 1000), (5, 1000), (50, 40), (u16::MAX, 1 << 20)] {
        let (mut ours, mut theirs) =
            (OutboundAliases::new(maximum).max_bytes(budget), InboundAliases::new(maximum));
        for n in 0..70_000 {
            let text =
                if maximum == u16::MAX { n.to_string() } else { "x".repeat(random.usize(1..50)) };
            let (spelled, alias) = match ours.assign(name(&text)) {
                Alias::Unused => (Some(name(&text)), None),
                Alias::New(alias) => (Some(name(&text)), Some(alias)),
                Alias::Known(alias) => (None, Some(alias)),
            };
            assert_eq!(alias.is_none(), text.len() > budget);
            assert_eq!(theirs.resolve(spelled, alias), Ok(name(&text)));
        }
    }
}
