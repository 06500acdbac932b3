//! What the reports' sentences share. They show a user's text as `{:?}` does: whole, in quotes, and
//! with whatever is invisible or could drive a terminal spelled out.

/// Such as "1 filter" and "2 filters".
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
