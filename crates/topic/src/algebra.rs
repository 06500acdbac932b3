//! Filters as sets of valid names.

use crate::{Limits, TopicError, TopicFilter, TopicFilterBuf};

impl TopicFilter {
    /// Whether this filter matches every name that `inner` matches.
    ///
    /// This is about sets, not spelling: `#` and `+/#` cover each other, and neither covers
    /// `$SYS/#`.
    pub fn covers(&self, inner: &TopicFilter) -> bool {
        if self.starts_with_dollar() != inner.starts_with_dollar() {
            return false;
        }
        let mut inner_levels = inner.without_empty_parent().levels();
        for outer_level in self.levels() {
            match (outer_level, inner_levels.next()) {
                ("#", _) => return true,
                (_, None | Some("#")) => return false,
                ("+", _) => {}
                (_, Some(inner_level)) if inner_level == outer_level => {}
                _ => return false,
            }
        }
        inner_levels.next().is_none()
    }

    /// The filter that matches just the names that both match, or `None` if there are none.
    ///
    /// # Errors
    ///
    /// Two very long filters can share names, and yet need more than 65,535 bytes to say which.
    ///
    /// ```
    /// use topicroute_topic::TopicFilter;
    ///
    /// let both = TopicFilter::new("plant/+/#")?.intersection(TopicFilter::new("+/boiler")?)?;
    /// assert_eq!(both.unwrap().as_str(), "plant/boiler");
    /// # Ok::<(), topicroute_topic::TopicError>(())
    /// ```
    pub fn intersection(&self, other: &TopicFilter) -> Result<Option<TopicFilterBuf>, TopicError> {
        let Some(levels) = self.common_levels(other) else {
            return Ok(None);
        };
        let text = levels.join("/");
        let shortest_name =
            text.trim_end_matches("/#").bytes().filter(|&byte| byte != b'+').count();
        if text.is_empty() || shortest_name > Limits::PROTOCOL.bytes {
            return Ok(None);
        }
        Ok(Some(TopicFilter::new_within(&text, Limits::PROTOCOL)?.to_owned()))
    }

    fn common_levels<'a>(&'a self, other: &'a TopicFilter) -> Option<Vec<&'a str>> {
        if self.starts_with_dollar() != other.starts_with_dollar() {
            return None;
        }
        let (mut ours, mut theirs) = (self.levels(), other.levels());
        let mut common = Vec::new();
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) => return Some(common),
                (Some("#"), level) | (level, Some("#")) => {
                    // The side with the `#` has nothing left, so this takes the other's rest.
                    common.extend(level.into_iter().chain(ours).chain(theirs));
                    return Some(common);
                }
                (Some("+"), Some(level)) | (Some(level), Some("+")) => common.push(level),
                (Some(level), Some(same)) if level == same => common.push(level),
                _ => return None,
            }
        }
    }

    /// The same set, spelled so that the parent of a `#` is a name. The empty string is not one.
    fn without_empty_parent(&self) -> &TopicFilter {
        match self.as_str() {
            "#" => TopicFilter::already_checked("+/#"),
            "/#" => TopicFilter::already_checked("/+/#"),
            _ => self,
        }
    }
}
