//! Progress on standard error, shown only when that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn styled(bar: ProgressBar, label: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates here are valid");
    bar.with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear)
}

/// A bar for `total` steps, cleared when it is dropped.
pub fn bar(label: &'static str, total: usize) -> ProgressBar {
    styled(ProgressBar::new(total as u64), label, "{prefix} {wide_bar} {human_pos}/{human_len}")
}

/// A spinner for work of unknown length, cleared when it is dropped.
pub fn spinner(label: &'static str) -> ProgressBar {
    let spinner = styled(ProgressBar::new_spinner(), label, "{spinner} {prefix} {elapsed} {msg}");
    spinner.enable_steady_tick(Duration::from_millis(250));
    spinner
}

/// Shows a spinner while `work` runs.
pub fn during<T>(label: &'static str, work: impl FnOnce() -> T) -> T {
    let _spinner = spinner(label);
    work()
}
