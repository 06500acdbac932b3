//! The standard's rules, as plainly as they can be put, and with none of the router's code.

const MOST_LEVELS: usize = 128;

fn is_text(text: &str) -> bool {
    (1..=65_535).contains(&text.len()) && !text.contains('\0')
}

pub(crate) fn is_name(text: &str) -> bool {
    is_text(text) && !text.contains(['+', '#']) && text.split('/').count() <= MOST_LEVELS
}

pub(crate) fn is_filter(text: &str) -> bool {
    let levels = Vec::from_iter(text.split('/'));
    let is_level = |(at, &level): (usize, &&str)| {
        level == "+" || (level == "#" && at == levels.len() - 1) || !level.contains(['+', '#'])
    };
    is_text(text) && levels.len() <= MOST_LEVELS && levels.iter().enumerate().all(is_level)
}

pub(crate) fn is_subscription(text: &str) -> bool {
    let Some(shared) = text.strip_prefix("$share/") else { return is_filter(text) };
    let is_sound = |(name, filter): (&str, &str)| is_name(name) && is_filter(filter);
    is_text(text) && shared.split_once('/').is_some_and(is_sound)
}

pub(crate) fn matches(filter: &str, name: &str) -> bool {
    fn rest(filter: &[&str], name: &[&str]) -> bool {
        match (filter, name) {
            (["#"], _) | ([], []) => true,
            ([wanted, filter @ ..], [level, name @ ..]) => {
                (*wanted == "+" || wanted == level) && rest(filter, name)
            }
            _ => false,
        }
    }
    let is_hidden = name.starts_with('$') && filter.starts_with(['+', '#']);
    !is_hidden && rest(&Vec::from_iter(filter.split('/')), &Vec::from_iter(name.split('/')))
}
