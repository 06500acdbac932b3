//! The store on real files. `scripts/crash_broker.py` has kills, power cuts and failing disks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::{TempDir, tempdir};
use topicroute::QoS::{AtLeastOnce, ExactlyOnce};
use topicroute::*;
use topicroute_store::StoreErrorKind::{Damaged, DoesNotFit, InUse, NewerFormat};
use topicroute_store::{Store, StoreError};

const PATIENCE: Duration = Duration::from_secs(120);

const LASTING: SessionOptions = SessionOptions::new().hold_until_settled(true).detach_on_drop(true);

fn open(folder: impl AsRef<Path>) -> Result<(Router, Store, Recovered), StoreError> {
    let router = Router::new();
    Store::open(folder, &router).map(|(store, recovered)| (router, store, recovered))
}

fn subscribe(session: &Session, filter: &str) {
    let options = SubscriptionOptions::new().qos(ExactlyOnce);
    session.subscribe(SubscriptionFilter::new(filter).unwrap(), options).unwrap();
}

fn message(topic: &str, payload: impl Into<Bytes>) -> Message<'_> {
    Message::new(TopicName::new(topic).unwrap(), payload.into()).qos(AtLeastOnce)
}

fn confirm(router: &Router) {
    assert_eq!(router.confirmation().blocking_wait(PATIENCE), Some(Ok(())));
}

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn paths(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { paths(&path) } else { vec![path] }).collect()
}

fn files(folder: impl AsRef<Path>) -> Files {
    let name = |path: &Path| path.strip_prefix(&folder).unwrap().to_owned();
    paths(folder.as_ref()).iter().map(|path| (name(path), fs::read(path).unwrap())).collect()
}

fn folder_of(files: &Files) -> TempDir {
    let folder = tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn log(files: &mut Files) -> &mut Vec<u8> {
    files.iter_mut().find(|(name, _)| name.ends_with("0.jnl")).unwrap().1
}

/// The files after ten commits of one message each, as a crash during the last would leave the
/// header, and the length of the log before that commit.
fn crashed() -> (Files, usize) {
    let folder = tempdir().unwrap();
    drop(open(&folder).unwrap());
    let (router, _store, _) = open(&folder).unwrap();
    subscribe(&router.resume("a", LASTING).unwrap(), "t");
    let mut before_last = 0;
    for number in 0..10 {
        before_last = log(&mut files(&folder)).len();
        router.publish(message("t", vec![b'0' + number; 2000])).unwrap();
        confirm(&router);
    }
    (files(&folder), before_last)
}

fn assert_refused(before: &Files, kind: topicroute_store::StoreErrorKind, cause: &str) {
    let folder = folder_of(before);
    let error = open(&folder).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    assert!(files(&folder) == *before, "{error}");
}

#[test]
fn a_torn_last_write_is_left_out() {
    let (mut whole, start) = crashed();
    assert_eq!(open(folder_of(&whole)).unwrap().0.stats().queued, 10);
    let end = log(&mut whole).len();
    for (cut, hole) in [(start, 0), (start + 1, 0), (start + 900, 0), (end - 1, 0), (end, 512)] {
        let mut torn = whole.clone();
        log(&mut torn)[start + 700..][..hole].fill(0);
        log(&mut torn).truncate(cut);
        let folder = folder_of(&torn);
        for queued in [9, 10] {
            let (router, _store, _) = open(&folder).unwrap();
            assert_eq!(router.stats().queued, queued);
            router.publish(message("t", "more")).unwrap();
        }
    }
}

#[test]
fn other_damage_is_refused_and_the_files_stay_as_they_were() {
    let ((whole, start), mut dice) = (crashed(), fastrand::Rng::with_seed(1));
    let changed = |change: &mut dyn FnMut(&mut Files)| {
        let mut files = whole.clone();
        change(&mut files);
        files
    };
    let cut = changed(&mut |files| log(files).truncate(start - 1));
    assert_refused(&cut, Damaged, "ends at commit");
    for _ in 0..12 {
        let flipped = changed(&mut |files| log(files)[dice.usize(..start)] ^= 1 << dice.u8(..8));
        assert_refused(&flipped, Damaged, "is damaged");
    }
    for lost in ["store", "db-2/0.jnl", "db-2/version", "db-2/keyspaces/0", "db-2"] {
        let without = changed(&mut |files| files.retain(|name, _| !name.starts_with(lost)));
        assert_refused(&without, Damaged, "is damaged");
    }
    let header = |text: &str| changed(&mut |files| _ = files.insert("store".into(), text.into()));
    assert_refused(&header(""), Damaged, "not a store's header");
    assert_refused(&header("topicroute-store 1 3 0\n"), Damaged, "is missing");
    assert_refused(&header("topicroute-store 2 anything"), NewerFormat, "format 2");
}

#[test]
fn a_second_opening_and_a_budget_that_is_too_small_are_refused() {
    let folder = tempdir().unwrap();
    let (router, store, _) = open(&folder).unwrap();
    assert_eq!(open(&folder).unwrap_err().kind(), InUse);
    subscribe(&router.resume("a", LASTING).unwrap(), "t");
    (0..30).for_each(|_| _ = router.publish(message("t", vec![1; 100_000])).unwrap());
    store.close().unwrap();
    assert!(router.confirmation().blocking_wait(PATIENCE).unwrap().is_err());

    let (before, small) =
        (files(&folder), Router::<Bytes>::builder().memory_budget(2 << 20).build());
    assert_eq!(Store::open(&folder, &small).unwrap_err().kind(), DoesNotFit);
    let refusal = Store::open_with(&folder, &Router::<Bytes>::new(), |_| Err::<(), _>("bad will"));
    assert!(refusal.unwrap_err().to_string().ends_with("cannot be opened: bad will"));
    assert!(files(&folder) == before);
    assert_eq!(open(&folder).unwrap().0.stats().queued, 30);
}

#[test]
fn keys_of_any_length_come_back() {
    let folder = tempdir().unwrap();
    let (router, store, _) = open(&folder).unwrap();
    let (session, mut records) = (router.resume(&"i".repeat(65_535), LASTING).unwrap(), Vec::new());
    for (length, last) in [1019, 1020, 1021, 1022, 1023, 1024, 65_534]
        .into_iter()
        .flat_map(|it| [(it, "a"), (it, "b"), (it, "c")])
    {
        let text = "x".repeat(length) + last;
        subscribe(&session, &text);
        router.put_record(text.as_bytes(), last.as_bytes());
        confirm(&router);
        if last == "b" {
            session.unsubscribe(SubscriptionFilter::new(&text).unwrap()).unwrap();
            router.delete_record(text.as_bytes());
        } else {
            records.push((text.into_bytes(), last.as_bytes().to_vec()));
        }
    }
    store.close().unwrap();
    let (again, _store, recovered) = open(&folder).unwrap();
    assert!(recovered.records == records);
    assert!(again.export_sessions().eq(router.export_sessions()));
}

#[test]
fn the_size_on_disk_follows_what_is_live() {
    let folder = tempdir().unwrap();
    let (router, store, _) = open(&folder).unwrap();
    subscribe(&router.resume("a", LASTING.max_inbox_bytes(1 << 30)).unwrap(), "t");
    let tables = || {
        let tables =
            paths(folder.path()).into_iter().filter(|it| it.parent().unwrap().ends_with("tables"));
        tables.flat_map(fs::metadata).map(|it| it.len()).sum::<u64>() >> 20
    };
    for _ in 0..120 {
        router.publish(message("t", vec![1; 1 << 20])).unwrap();
        confirm(&router);
    }
    assert!(tables() > 64);
    router.publish(message("kept", "value").retain(true)).unwrap();
    router.end("a");
    let started = Instant::now();
    while tables() > 1 {
        assert!(started.elapsed() < PATIENCE, "{} MiB", tables());
        std::thread::sleep(Duration::from_millis(50));
    }
    store.close().unwrap();
    let stats = open(&folder).unwrap().0.stats();
    assert_eq!((stats.sessions, stats.retained), (0, 1));
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_reach_its_files() {
    use std::os::unix::fs::PermissionsExt;
    let parent = tempdir().unwrap();
    let folder = parent.path().join("new/data");
    for database in ["db-1", "db-2"] {
        let _open = open(&folder).unwrap();
        let mode = |name| fs::metadata(folder.join(name)).unwrap().permissions().mode() & 0o777;
        assert_eq!(["", "store", database].map(mode), [0o700, 0o600, 0o700]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }
}

/// What the sample has: every kind of record, and every field in use.
fn fill(router: &Router) {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    let options = LASTING.principal("ann").session_expiry(CENTURY).max_inbox_messages(300);
    let mut pump = router.resume("pump", options.overflow(Overflow::KeepLatest)).unwrap();
    for name in ["state/1", "state/2"] {
        router
            .publish(message(name, "on").retain(true).sender("panel").expires_in(CENTURY))
            .unwrap();
    }
    let long = "long/".to_owned() + &"x".repeat(1100);
    for (number, text) in (1..).zip(["orders/#", "orders/+", "$share/g/jobs", &long, "state/#"]) {
        let options =
            SubscriptionOptions::new().qos(ExactlyOnce).id(SubscriptionId::new(number * 100));
        let options = options.no_local(number == 1).retain_as_published(number == 2);
        let options = options.retain_handling(RetainHandling::IfNew);
        pump.subscribe(SubscriptionFilter::new(text).unwrap(), options).unwrap();
    }
    pump.try_recv().unwrap().unwrap();
    subscribe(&router.resume("valve", LASTING).unwrap(), "orders/#");
    router.publish(message("orders/1", "start").qos(ExactlyOnce)).unwrap();
    router.publish(message("jobs", "weigh")).unwrap();
    router.put_record(b"will", b"gone");
}

fn timeless(router: &Router) -> String {
    let mut sessions = Vec::from_iter(router.export_sessions());
    sessions.iter_mut().for_each(|session| session.next_receipt = Receipt::new(0).unwrap());
    let text = format!("{sessions:#?} {:#?}", Vec::from_iter(router.export_retained()));
    let is_time = |line: &&str| line.ends_with("s,");
    text.lines().filter(|line| !is_time(line)).collect()
}

/// `tests/version-1` is a store as the first release of the format wrote it. It never changes.
#[test]
fn a_store_of_the_first_format_opens_whole() {
    let sample = folder_of(&files(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1")));
    let ((router, _store, recovered), wanted) = (open(&sample).unwrap(), Router::new());
    fill(&wanted);
    assert_eq!(timeless(&router), timeless(&wanted));
    assert_eq!(recovered.records, [(b"will".to_vec(), b"gone".to_vec())]);
    assert_eq!((router.stats().queued, router.stats().retained), (4, 2));
}
