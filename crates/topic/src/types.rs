//! The checked string types, each a borrowed and owned pair like `Path` and `PathBuf`.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use ref_cast::{RefCastCustom, ref_cast_custom};

use crate::check;
use crate::error::TopicError;
use crate::levels::Levels;
use crate::limits::Limits;

macro_rules! checked_str {
    ($(#[$doc:meta])* $borrowed:ident, $owned:ident, $check:path) => {
        $(#[$doc])*
        #[derive(PartialEq, Eq, PartialOrd, Ord, Hash, RefCastCustom)]
        #[repr(transparent)]
        pub struct $borrowed(str);

        impl $borrowed {
            #[ref_cast_custom]
            #[inline]
            pub(crate) const fn already_checked(text: &str) -> &Self;

            /// Checks `text` within the default [`Limits`].
            #[inline]
            pub fn new(text: &str) -> Result<&Self, TopicError> {
                Self::new_within(text, Limits::new())
            }

            /// Checks `text` within `limits`.
            #[inline(always)]
            pub fn new_within(text: &str, limits: Limits) -> Result<&Self, TopicError> {
                $check(text, limits).map(|()| Self::already_checked(text))
            }

            /// Checks `bytes`, their encoding included, within the default [`Limits`].
            #[inline(always)]
            pub fn from_bytes(bytes: &[u8]) -> Result<&Self, TopicError> {
                Self::from_bytes_within(bytes, Limits::new())
            }

            /// Checks `bytes`, their encoding included, within `limits`.
            #[inline(always)]
            pub fn from_bytes_within(bytes: &[u8], limits: Limits) -> Result<&Self, TopicError> {
                Self::new_within(check::utf8(bytes)?, limits)
            }

            /// The text, exactly as it was given.
            #[inline]
            pub const fn as_str(&self) -> &str {
                &self.0
            }
        }

        #[doc = concat!("An owned [`", stringify!($borrowed), "`], made by `to_owned`, or by `parse` within the default [`Limits`].")]
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $owned(Box<str>);

        impl Deref for $owned {
            type Target = $borrowed;

            #[inline]
            fn deref(&self) -> &$borrowed {
                $borrowed::already_checked(&self.0)
            }
        }

        impl Borrow<$borrowed> for $owned {
            fn borrow(&self) -> &$borrowed {
                self
            }
        }

        impl AsRef<$borrowed> for $owned {
            fn as_ref(&self) -> &$borrowed {
                self
            }
        }

        impl AsRef<$borrowed> for $borrowed {
            fn as_ref(&self) -> &$borrowed {
                self
            }
        }

        impl AsRef<str> for $borrowed {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $owned {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl ToOwned for $borrowed {
            type Owned = $owned;

            #[inline]
            fn to_owned(&self) -> $owned {
                $owned(self.0.into())
            }
        }

        impl From<&$borrowed> for $owned {
            #[inline]
            fn from(borrowed: &$borrowed) -> Self {
                borrowed.to_owned()
            }
        }

        impl From<$owned> for String {
            fn from(owned: $owned) -> Self {
                owned.0.into()
            }
        }

        impl FromStr for $owned {
            type Err = TopicError;

            fn from_str(text: &str) -> Result<Self, TopicError> {
                $borrowed::new(text).map(ToOwned::to_owned)
            }
        }

        checked_str!(@format $borrowed, Debug);
        checked_str!(@format $borrowed, Display);
        checked_str!(@format $owned, Debug);
        checked_str!(@format $owned, Display);
    };
    (@format $type:ident, $trait:ident) => {
        impl fmt::$trait for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::$trait::fmt(&self.0, formatter)
            }
        }
    };
}

checked_str! {
    /// The name that a message is published to. It holds no wildcard.
    TopicName, TopicNameBuf, check::name
}

checked_str! {
    /// A pattern of names: `+` takes one level, and a final `#` any number, none included.
    ///
    /// `$share/` means nothing special here. Check a client's text as a [`SubscriptionFilter`].
    TopicFilter, TopicFilterBuf, check::filter
}

checked_str! {
    /// What a client subscribes to: a [`TopicFilter`], plain or as `$share/NAME/FILTER`.
    ///
    /// The wrapper is case-sensitive and is stripped once.
    ///
    /// ```
    /// use topicroute_topic::SubscriptionFilter;
    ///
    /// let shared = SubscriptionFilter::new("$share/workers/jobs/#")?;
    /// assert_eq!(shared.share_name(), Some("workers"));
    /// assert_eq!(shared.filter().as_str(), "jobs/#");
    /// # Ok::<(), topicroute_topic::TopicError>(())
    /// ```
    SubscriptionFilter, SubscriptionFilterBuf, check::subscription_filter
}

impl TopicName {
    /// The levels between the slashes.
    #[inline]
    pub fn levels(&self) -> Levels<'_> {
        Levels::new(&self.0)
    }

    /// Whether the name starts with `$`, which hides it from filters that start with a wildcard.
    #[inline]
    pub fn starts_with_dollar(&self) -> bool {
        self.0.starts_with('$')
    }
}

impl TopicFilter {
    /// The levels between the slashes, with wildcards as `"+"` and `"#"`.
    #[inline]
    pub fn levels(&self) -> Levels<'_> {
        Levels::new(&self.0)
    }

    /// Whether the filter starts with `$`. It then matches only `$` names, and otherwise none.
    #[inline]
    pub fn starts_with_dollar(&self) -> bool {
        self.0.starts_with('$')
    }
}

impl SubscriptionFilter {
    /// The `NAME` of `$share/NAME/FILTER`, or `None` for a plain subscription.
    pub fn share_name(&self) -> Option<&str> {
        self.unwrap_share().map(|(name, _)| name)
    }

    /// The filter that names are matched against, without any `$share` wrapper.
    pub fn filter(&self) -> &TopicFilter {
        TopicFilter::already_checked(self.unwrap_share().map_or(&self.0, |(_, filter)| filter))
    }

    fn unwrap_share(&self) -> Option<(&str, &str)> {
        self.0.strip_prefix(check::SHARE_PREFIX)?.split_once('/')
    }
}
